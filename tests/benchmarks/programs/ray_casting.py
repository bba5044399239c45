"""Shade each pixel by the nearest sphere that its ray hits."""

import jax
import jax.numpy as jnp
import numpy as np

LIGHT = np.array([0.48, 0.6, -0.64], np.float32)


def problem(small):
    rng = np.random.default_rng(0)
    side, spheres = (5, 5) if small else (128, 24)
    centres = jnp.asarray(rng.normal([0, 0, 8], 1.5, (spheres, 3)), jnp.float32)
    return centres, jnp.asarray(rng.uniform(0.4, 1.2, spheres), jnp.float32), side


def plain(jit, small):
    @jit
    def render(centres, radii, side):
        image = jnp.zeros((side, side))
        for row in range(side):
            for column in range(side):
                ray = jnp.array([column / side - 0.5, row / side - 0.5, 1.0])
                ray /= jnp.linalg.norm(ray)
                depth, hit = jnp.inf, -1
                for k in range(len(radii)):
                    along = ray @ centres[k]
                    inside = radii[k] ** 2 + along**2 - centres[k] @ centres[k]
                    if inside < 0:
                        continue
                    distance = along - jnp.sqrt(inside)
                    if 0 < distance < depth:
                        depth, hit = distance, k
                if hit >= 0:
                    normal = (depth * ray - centres[hit]) / radii[hit]
                    image = image.at[row, column].set(0.1 + max(normal @ LIGHT, 0.0))
        return image

    args = problem(small)
    return lambda: render(*args)


def expert(small):
    @jax.jit(static_argnums=2)
    def render(centres, radii, side):
        x, y = jnp.meshgrid(*[jnp.arange(side) / side - 0.5] * 2)
        rays = jnp.stack([x, y, jnp.ones_like(x)], -1)
        rays /= jnp.linalg.norm(rays, axis=-1, keepdims=True)
        along = rays @ centres.T
        inside = radii**2 + along**2 - jnp.sum(centres**2, 1)
        distance = along - jnp.sqrt(jnp.maximum(inside, 0))
        distance = jnp.where((inside >= 0) & (distance > 0), distance, jnp.inf)
        depth, hit = distance.min(-1), distance.argmin(-1)
        normal = (depth[..., None] * rays - centres[hit]) / radii[hit][..., None]
        return jnp.where(depth < jnp.inf, 0.1 + jnp.maximum(normal @ LIGHT, 0), 0)

    args = problem(small)
    return lambda: render(*args)
