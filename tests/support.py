"""Inputs and checks that the operators' tests share."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend_ops import _table, testing
from jax_ascend_ops._core import modes
from jax_ascend_ops._testing.sweeps import contract, inputs
from tests import bounds
from tools import proof_records

OPERATORS = _table.OPERATORS
ALL = list(_table.UNARY)
ROUNDING = [name for name in ALL if not OPERATORS[name].exact]
ROUNDABLE = list(_table.ROUNDABLE)
SINGLE_VALUED = [name for name in ROUNDING if not OPERATORS[name].parts]
PAIRED = [name for name in _table.IN_ULP if name not in ALL]
COMPLEX = [name for name in ALL if OPERATORS[name].takes_complex]
MODES = modes.MODES
GENERAL_MODES = modes.GENERAL_MODES
ON_CPU = jax.default_backend() == "cpu"

operator = _table.public_function


def accelerator_kernel(name, mode, written_out=False):
    return contract.kernel_of(name, mode, "accelerator", written_out)


def covered(name, mode, x):
    """The elements of `x` for which `mode` promises its bound."""
    with np.errstate(invalid="ignore"):
        size = np.abs(x.astype(np.float64))
    return x[~(np.isfinite(size) & (size > bounds.limit(name, mode)))]


def assert_within_bound(fn, name, mode, x, platform=None):
    platform = platform or jax.default_backend()
    testing.assert_ulp(
        fn,
        name,
        covered(name, mode, x),
        max_ulp=bounds.bound(name, mode, x.dtype, platform),
        allow_flush=contract.allowances_for(name, mode, x.dtype).allow_flush,
    )


@functools.cache
def worst_inputs(dtype):
    """Where the published proof found each operator's largest errors."""
    found = {
        float.fromhex(record["worst_input"])
        for records in proof_records.load_published().values()
        for key, record in records.items()
        if key.dtype == dtype
    }
    return np.unique(np.abs(np.array(list(found), dtype)))


@functools.cache
def float32_inputs():
    """A dense sample, every binade's edges, and the numbers nearest a multiple of π/2."""
    rng = np.random.default_rng(0)
    edges = (np.arange(256)[:, None] << 23) + np.arange(-2, 3)
    patterns = np.concatenate([edges.ravel()[2:], rng.integers(0, 0x7F800000, 30_000)])
    x = np.concatenate(
        [
            patterns.astype(np.uint32).view(np.float32),
            inputs.hard_cases(np.float32),
            worst_inputs("float32"),
            np.exp(rng.uniform(-10, 16.1, 20_000)).astype(np.float32),
            rng.uniform(0, 2, 15_000).astype(np.float32),
            rng.uniform(0, 90, 10_000).astype(np.float32),
        ]
    )
    return np.concatenate([x, -x])


def in_domain(name, size=64, dtype=np.float32):
    """Ordinary arguments, away from the edges of the domain."""
    x = np.random.default_rng(1).uniform(-0.9, 0.9, size)
    low = OPERATORS[name].domain[0]
    return (x + low + 1.5 if low >= 0 else x).astype(dtype)


def at_a_pole(name, x):
    """Where the operator's definition says that it has a pole."""
    poles = OPERATORS[name].poles
    with np.errstate(invalid="ignore"):
        x = x.astype(np.float64)
        return np.isin(x, poles) | (OPERATORS[name].poles_repeat and (x < poles[0]) & (x % 1 == 0))


def bit_patterns(x):
    x = np.asarray(x)
    return x.view(f"u{min(x.itemsize, 8)}")


def first(result):
    return jax.tree.leaves(result)[0]


def compile_program(fn, *args):
    return jax.jit(fn).lower(*args).compile()


def entry_lines(program):
    text = program.as_text()
    return text[text.index("ENTRY") :].splitlines()


def loop_count(program):
    return sum(" fusion(" in line for line in entry_lines(program))


def exported_text(fn, platform, *args):
    """The program for a platform, without its source locations."""
    text = jax.export.export(jax.jit(fn), platforms=[platform])(*args).mlir_module()
    return re.sub(r"#loc.*", "", text)


def shaped(*shape, dtype=jnp.float32):
    return jax.ShapeDtypeStruct(shape, dtype)
