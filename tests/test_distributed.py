"""Under `shard_map`, each device runs its own shard: on eight devices, and in two processes."""

import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jax_ascend_ops as ops
from examples import same_bits
from jax_ascend_ops.tiling import Soc, plan

CHIP = Soc("small", 3, 1024)
SHARD = 197
COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "collective-", "reduce-scatter")


def cos_with_soc(shard):
    return ops.cos(shard, soc=CHIP)


def cos_blockwise(shard):
    return ops.blockwise(jnp.cos, plan("cos", SHARD, "float32", CHIP))(shard)


def cpu_mesh():
    return jax.make_mesh((jax.device_count("cpu"),), ("chips",), devices=jax.devices("cpu"))


def check_on_all_devices(fn):
    """`fn` is cos: checks its value and gradient on this process's shards."""
    mesh = cpu_mesh()
    sharding = NamedSharding(mesh, P("chips"))
    whole = np.linspace(-50, 50, SHARD * mesh.size, dtype=np.float32)
    x = jax.make_array_from_callback(whole.shape, sharding, lambda index: whole[index])
    sharded = jax.shard_map(fn, mesh=mesh, in_specs=P("chips"), out_specs=P("chips"))

    def value_and_gradient(x):
        y, pullback = jax.vjp(sharded, x)
        return y, *pullback(jnp.ones_like(y))

    with jax.set_mesh(mesh):
        program = jax.jit(value_and_gradient).lower(x).compile()
    text = program.as_text()
    assert "while(" in text or " concatenate(" in text  # Blocks in turn, or side by side.
    assert not [name for name in COLLECTIVES if name in text]
    exact = whole.astype(np.float64)
    for actual, expected in zip(program(x), (np.cos(exact), -np.sin(exact)), strict=True):
        assert actual.sharding.is_equivalent_to(sharding, 1)
        for shard in actual.addressable_shards:
            np.testing.assert_allclose(shard.data, expected[shard.index], atol=2e-7)


def run_process(port, process_id):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        num_processes=2,
        process_id=process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=f"127.0.0.1:{port}",
        initialization_timeout=120,
    )
    assert (jax.device_count(), jax.local_device_count()) == (4, 2)
    check_on_all_devices(cos_with_soc)
    check_on_all_devices(cos_blockwise)
    assert same_bits.digests()[0] == same_bits.DIGEST
    jax.distributed.shutdown()


class DistributedTest(parameterized.TestCase):
    @parameterized.named_parameters(("soc", cos_with_soc), ("blockwise", cos_blockwise))
    def test_eight_devices(self, fn):
        self.assertEqual(cpu_mesh().size, 8)
        check_on_all_devices(fn)

    def test_gradient_of_a_replicated_parameter(self):
        mesh = cpu_mesh()

        @jax.shard_map(mesh=mesh, in_specs=(P(), P("chips")), out_specs=P("chips"))
        def scale(w, shard):
            return ops.blockwise(lambda t: w * t, tile_size=8)(shard)

        with jax.set_mesh(mesh):
            x = jax.device_put(np.arange(160, dtype=np.float32), P("chips"))
            gradient = jax.jit(jax.grad(lambda w, x: scale(w, x).sum()))(jnp.float32(2), x)
        self.assertEqual(gradient, 159 * 160 / 2)

    def test_two_processes(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        processes = []
        for process_id in range(2):
            process = subprocess.Popen(
                [sys.executable, "-m", "tests.test_distributed", str(port), str(process_id)],
                cwd=Path(__file__).parents[1],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            self.enter_context(process)
            self.addCleanup(process.kill)
            processes.append(process)
        for process in processes:
            output, _ = process.communicate(timeout=600)
            self.assertEqual(process.returncode, 0, output)


if __name__ == "__main__":
    run_process(*map(int, sys.argv[1:]))
