"""JAX's elementwise primitives, by name and by kind."""

# Cheap steps from which XLA computes each element where it is needed.
_ARITHMETIC = """abs add add_any and clamp convert_element_type copy div eq fma fmuladd ge gt
    integer_pow is_finite le lt max min mul ne neg not one_minus_square or select_n sign square
    stop_gradient sub xor"""
# Other steps whose result IEEE 754, or the bits of the operands, fix.
_EXACT = """ceil clz complex conj eq_to floor imag le_to lt_to nextafter polynomial population_count
    real reduce_precision rem round shift_left shift_right_arithmetic shift_right_logical sqrt
    stage"""
# Functions that XLA approximates, in a way that depends on the device and the version.
_INEXACT = """acos acosh acospi asin asinh asinpi atan atan2 atan2pi atanh atanpi bessel_i0e
    bessel_i1e cbrt cos cosh cospi digamma erf erf_inv erfc exp exp2 exp2m1 expm1 igamma
    igamma_grad_a igammac lgamma log log1p log2 log2p1 logistic polygamma pow
    regularized_incomplete_beta rsqrt sin sinh sinpi tan tanh tanpi zeta"""

ARITHMETIC = frozenset(_ARITHMETIC.split())
INEXACT = frozenset(_INEXACT.split())
ALL = ARITHMETIC | INEXACT | {*_EXACT.split(), "ascend_kernel", "ascend_operator"}
