"""Saves time in compiling, which is most of an audit's."""

import concurrent.futures
import functools
import math
import os
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._programs.ir import walking
from jax_ascend_ops._programs.ir.program import shape_of

_SMALL = 2**18  # Elements, in the average step.


@functools.cache
def _workers() -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 8))


def in_background(jitted: Any, *args: Any) -> concurrent.futures.Future[Any]:
    """It is traced and lowered at once, since JAX's settings belong to one thread."""
    return _workers().submit(jitted.lower(*args).compile)


def jit(fn: Callable[..., Any], eqns: Iterable[JaxprEqn]) -> Any:
    """`jax.jit`, without optimization if these steps run in less time than that would take."""
    places = list(walking.walk(eqns))
    sizes = (math.prod(shape_of(x)) for eqn, *_ in places for x in eqn.outvars)
    loops = any(e.primitive.name in ("scan", "while") for e, *_ in places)
    small = not loops and sum(sizes) < _SMALL * len(places)
    return jax.jit(fn, compiler_options={"xla_backend_optimization_level": 0} if small else None)
