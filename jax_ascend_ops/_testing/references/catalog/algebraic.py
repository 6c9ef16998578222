"""References for roots."""

import math

import numpy as np

from jax_ascend_ops._testing.references.catalog.facts import NAN_BELOW_ZERO, FunctionFacts

FUNCTION_FACTS: dict[str, FunctionFacts] = {
    "cbrt": FunctionFacts(lambda m, x: m.cbrt(x), np.cbrt, landmarks=(8.0, 27.0)),
    "rsqrt": FunctionFacts(
        # MPFR drops the sign of a zero here, and IEEE 754 keeps it.
        lambda m, x: math.copysign(math.inf, x) if x == 0 else m.rec_sqrt(x),
        lambda x: 1 / np.sqrt(x),
        (NAN_BELOW_ZERO._replace(low=2.0**-126),),
        landmarks=(4.0,),
    ),
}
