"""Train one model on two processes, each of which holds half of every batch.

    python docs/examples/data_parallel.py

The script starts both workers on this machine. The trainer has no word of devices in it: JAX
splits the work because the batches are sharded, and the weights stay replicated on `self`.
"""

import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from autojit import autojit

WORKERS, BATCHES, ROWS, FEATURES = 2, 10, 32, 4
TRUTH = np.linspace(-1, 1, FEATURES, dtype=np.float32)


def squared_error(weights, x, y):
    return jnp.mean((x @ weights - y) ** 2)


class Trainer:
    def __init__(self, weights):
        self.weights, self.steps = weights, 0

    @autojit.method(donate=True)
    def epoch(self, xs, ys):
        for x, y in zip(xs, ys, strict=True):
            loss, gradient = jax.value_and_grad(squared_error)(self.weights, x, y)
            size = jnp.linalg.norm(gradient)
            if size > 1:
                gradient = gradient / size
            self.weights = self.weights - 0.1 * gradient
            self.steps += 1
        return loss


def work(address, rank):
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(
        address,
        num_processes=WORKERS,
        process_id=rank,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    mesh = Mesh(jax.devices(), "data")
    by_row, everywhere = (NamedSharding(mesh, PartitionSpec(*s)) for s in ([None, "data"], []))

    # Each worker makes its own rows of the data.
    own = np.random.default_rng(rank).normal(size=(BATCHES, ROWS, FEATURES)).astype(np.float32)
    xs = jax.make_array_from_process_local_data(by_row, own)
    ys = jax.make_array_from_process_local_data(by_row, own @ TRUTH)

    trainer = Trainer(jax.device_put(np.zeros(FEATURES, np.float32), everywhere))
    for _ in range(5):
        loss = float(trainer.epoch(xs, ys))
        if rank == 0:
            print(f"step {trainer.steps}: loss {loss:.6f}")
    np.testing.assert_allclose(trainer.weights, TRUTH, atol=0.01)
    if rank == 0:
        print(f"{trainer.epoch.cache_info().misses} compilation on {mesh.size} devices")
    jax.distributed.shutdown()


def main():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, __file__, address]
    workers = [subprocess.Popen([*command, str(rank)]) for rank in range(WORKERS)]
    try:
        sys.exit(any(worker.wait(timeout=200) for worker in workers))
    finally:
        for worker in workers:
            worker.kill()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        work(sys.argv[1], int(sys.argv[2]))
    else:
        main()
