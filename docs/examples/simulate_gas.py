"""Molecular dynamics of a two-dimensional gas. The port to autojit is its `@autojit.method` line.

It has pair loops with a cutoff, walls, a thermostat, a clock, sampling and a stability check.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp

from autojit import autojit

CUTOFF = 2.5


def lennard_jones(positions):
    """The force on each atom, and the potential energy."""
    forces, energy = jnp.zeros_like(positions), 0.0
    for i in range(len(positions)):
        for j in range(i):
            offset = positions[i] - positions[j]
            r2 = offset @ offset
            if r2 > CUTOFF**2:
                continue
            force = 24 * (2 / r2**7 - 1 / r2**4) * offset
            forces = forces.at[i].add(force).at[j].add(-force)
            energy += 4 * (1 / r2**6 - 1 / r2**3)
    return forces, energy


@dataclasses.dataclass
class Gas:
    positions: jax.Array
    velocities: jax.Array
    box: float
    dt: float = 0.005
    time: float = 0.0
    bounces: int = 0
    samples: list = dataclasses.field(default_factory=list)

    @property
    def temperature(self):
        return jnp.mean(self.velocities**2)

    def bounce(self):
        outside = (self.positions < 0) | (self.positions > self.box)
        if outside.any():
            self.positions = jnp.clip(self.positions, 0, self.box)
            self.velocities = jnp.where(outside, -self.velocities, self.velocities)
            self.bounces += int(outside.sum())

    def step(self):
        forces, energy = lennard_jones(self.positions)
        self.velocities += self.dt * forces
        self.positions += self.dt * self.velocities
        self.bounce()
        self.time += self.dt
        return energy

    @autojit.method
    def run(self, steps, target, sample_every=10):
        for step in range(steps):
            energy = self.step()
            if not jnp.isfinite(energy):
                raise RuntimeError(f"unstable at t = {self.time:.3f}: lower dt")
            if step % sample_every == 0:
                self.samples.append({"time": self.time, "energy": energy})
                self.velocities *= math.sqrt(target / self.temperature)


def main(side=6, steps=2000, temperatures=(2.0, 1.0, 0.5, 0.2)):
    grid = 1.3 * (jnp.indices((side, side)).reshape(2, -1).T + 0.5)
    gas = Gas(grid, jax.random.normal(jax.random.key(0), grid.shape), box=1.3 * side)
    for target in temperatures:
        gas.run(steps, target)
        print(
            f"t = {gas.time:5.2f}   temperature {gas.temperature:.2f}   "
            f"potential energy {gas.samples[-1]['energy']:7.2f}   {gas.bounces} bounces"
        )
    print(f"{len(gas.samples)} samples, {gas.run.cache_info().misses} compilations")
    return dataclasses.asdict(gas)


if __name__ == "__main__":
    main()
