"""The runs of a whole program: as it is written, stabilized, and in float64."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from jax_ascend_ops._programs.audit import compiling, control, noise, shadow
from jax_ascend_ops._programs.audit.noise import Noise
from jax_ascend_ops._programs.ir import tracing
from jax_ascend_ops._programs.ir.program import Program
from jax_ascend_ops._programs.stabilize import wide
from jax_ascend_ops._programs.stabilize import wrapper as stabilize
from jax_ascend_ops._programs.substitute import pipeline
from jax_ascend_ops._programs.substitute.job import Job
from jax_ascend_ops._programs.substitute.operators import choose_operators
from jax_ascend_ops._programs.substitute.policy import Policy

_POLICY = Policy(stabilizes=True, wide=True)
_DISTRUST = 0.25


def on_host(x: Any) -> np.ndarray:
    is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(x) if is_key else x)


def started(program: Program, arrays: Sequence[Any]) -> Callable[[], list[np.ndarray]]:
    """Compiles the program in the background. The function gives its results under `jit`."""
    run, given = program.with_consts_as_inputs(), [*program.consts.values(), *arrays]
    compiled = compiling.in_background(jax.jit(lambda *xs: run(*xs)), *given)

    def results() -> list[np.ndarray]:
        with jax.debug_nans(False), jax.debug_infs(False):
            return list(map(on_host, compiled.result()(*given)))

    return results


def stabilized(closed: Any, arrays: Sequence[Any]) -> Callable[[], list[np.ndarray]]:
    return started(stabilize.job(Policy(stabilizes=True))(closed), arrays)


class Reference:
    """The program under `stabilize` with `wide=True`, before its results are rounded.

    Attributes:
      exact: Its results.
      foreign: Its steps that have no float64 form.
    """

    def __init__(self, closed: Any, arrays: Sequence[Any]) -> None:
        cured = Job(_POLICY, (*stabilize.CURES, choose_operators, pipeline.enter_bodies))(closed)
        traced = cured.with_consts_as_inputs().traced()
        self._program = control.flat(
            tracing.jaxpr_of(wide.with_jaxs_functions(traced), traced.in_avals)
        )
        self._arrays = jax.device_put([*cured.consts.values(), *arrays])
        self.foreign: list[JaxprEqn] = []
        self._rough, self._exact = map(self._runner, (noise.roughly_doubted, noise.doubted))
        self.exact = self._rough(Noise.of())

    def _runner(self, doubted: Callable[..., Any]) -> Callable[[Noise], list[np.ndarray]]:
        def traced(sizes: Noise, arrays: Sequence[Any]) -> list[Any]:
            run = shadow.Shadow(sizes, doubted)
            results = run.run(self._program, *arrays)
            self.foreign = run.foreign
            return results

        return functools.partial(self._run, compiling.jit(traced, self._program.eqns))

    def _run(self, traced: Any, sizes: Noise) -> list[np.ndarray]:
        with shadow.settings():
            inputs = list(map(shadow.Shadow(sizes).input, self._arrays))
            return list(map(on_host, traced(sizes, inputs)))

    def jittered(self, amount: float, draw: int) -> list[np.ndarray]:
        return self._rough(Noise.of(amount, draw))

    def doubted(self, roughly: bool) -> list[np.ndarray]:
        return (self._rough if roughly else self._exact)(Noise.of(noise.ROUNDING, doubt=True))

    def distrusted(self) -> list[np.ndarray]:
        return self._rough(Noise.of(distrust=_DISTRUST))
