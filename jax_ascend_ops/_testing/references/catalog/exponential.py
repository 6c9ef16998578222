"""References for the exponentials, logarithms and error functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jax_ascend_ops._testing.references.bulk_sines import BELOW_ONE
from jax_ascend_ops._testing.references.catalog.facts import (
    NAN_BELOW_ZERO,
    TINY,
    FunctionFacts,
    above,
    below,
    over,
    signed,
    under,
)


def _power(screen: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: np.minimum(screen(x), np.where(x < 0, BELOW_ONE, np.inf))


def _saturating(y: Any, x: Any, limit: Any) -> Any:
    return np.where(np.isinf(x), y, under(y, limit))


_FLAT_ENDS = (below(TINY), above(256.0))

FUNCTION_FACTS: dict[str, FunctionFacts] = {
    "exp": FunctionFacts(
        lambda m, x: m.exp(x),
        _power(np.exp),
        _FLAT_ENDS,
        reach=750,
        landmarks=(709.782712893384, 708.3964185322641),
        bare=np.exp,
    ),
    "exp2": FunctionFacts(
        lambda m, x: m.exp2(x),
        _power(np.exp2),
        _FLAT_ENDS,
        reach=1080,
        landmarks=(1022.0, 1024.0),
        bare=np.exp2,
    ),
    "expm1": FunctionFacts(
        lambda m, x: m.expm1(x),
        lambda x: np.where(x < 0, _saturating(under(np.expm1(x), x), x, 1), over(np.expm1(x), x)),
        _FLAT_ENDS,
        reach=750,
        landmarks=(709.782712893384, math.log(2) / 2),
        bare=np.expm1,
    ),
    "log": FunctionFacts(
        lambda m, x: m.log(x), np.log, (NAN_BELOW_ZERO,), landmarks=(math.sqrt(2),)
    ),
    "log2": FunctionFacts(
        lambda m, x: m.log2(x), np.log2, (NAN_BELOW_ZERO,), landmarks=(math.sqrt(2),)
    ),
    "log1p": FunctionFacts(
        lambda m, x: m.log1p(x),
        lambda x: np.where((x > 0) & (x < 1), under(np.log1p(x), x), np.log1p(x)),
        (below(TINY), NAN_BELOW_ZERO._replace(low=2.0)),
        landmarks=(math.sqrt(2) - 1,),
        bare=np.log1p,
    ),
    "erf": FunctionFacts(
        lambda m, x: m.erf(x),
        lambda x: _saturating(special.erf(x), x, 1),
        (below(TINY, lambda x: x * (2 / math.sqrt(math.pi))), above(8.0, signed(BELOW_ONE))),
        reach=7,
        landmarks=(1.25, 6.0),
        bare=special.erf,
    ),
    "erfc": FunctionFacts(
        lambda m, x: m.erfc(x),
        lambda x: _saturating(special.erfc(x), x, np.where(x > 0, 1, 2)),
        (below(TINY), above(16.0)),
        reach=28,
        screen_error=2.0**-42,
        landmarks=(26.54,),
        bare=special.erfc,
    ),
}
