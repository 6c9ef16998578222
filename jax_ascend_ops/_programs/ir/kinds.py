"""The one table of what kind each primitive is. A primitive that is not listed has no kind."""

import collections
import enum

from jax.extend.core import JaxprEqn


class Kind(enum.Flag):
    """A primitive may be of several kinds. A union of kinds stands for any one of them."""

    # Elementwise steps.
    ARITHMETIC = enum.auto()  # So cheap that XLA computes each element again wherever it is read.
    FUNCTION = enum.auto()  # XLA approximates it, in a way that depends on device and version.
    KERNEL = enum.auto()  # One of our operators.
    OTHER_ELEMENTWISE = enum.auto()
    ELEMENTWISE = ARITHMETIC | FUNCTION | KERNEL | OTHER_ELEMENTWISE
    ADDITION = enum.auto()
    MULTIPLICATION = enum.auto()  # LLVM may contract it with an addition that follows.
    COMPARISON = enum.auto()

    # Steps that compute nothing.
    COPY = enum.auto()  # It means nothing to any transformation.
    IDENTITY = enum.auto()  # Each result has the value of the operand in its place.
    RESHAPE = enum.auto()
    BROADCAST = enum.auto()
    TRANSPOSE = enum.auto()
    LAYOUT = RESHAPE | BROADCAST | TRANSPOSE
    OTHER_MOVE = enum.auto()
    MOVE = LAYOUT | IDENTITY | OTHER_MOVE  # It puts elements in other places, or negates them.
    INERT = enum.auto()  # It passes elements between devices, or has none to read.

    # Steps that combine elements.
    REDUCTION = enum.auto()  # It removes axes.
    SUM = enum.auto()  # Of any number of terms.
    PRODUCT = enum.auto()  # Of any number of factors.
    EXTREME = enum.auto()
    ORDERING = enum.auto()
    BILINEAR = enum.auto()
    OTHER_ALGEBRA = enum.auto()  # Any other that has one exact result.
    COLLECTIVE = enum.auto()

    # Steps that run a program.
    CALL = enum.auto()  # It merely runs it, apart from rules for derivatives or for recomputing.
    CONTROL = enum.auto()

    # How rounding bears on a step.
    EXACT = enum.auto()  # It has one result, which no rounding enters.
    DECISION = enum.auto()  # Its result jumps with its operands, or does not depend on them.
    FOREIGN = enum.auto()  # The device, or code outside JAX, chooses its result.
    LOGARITHM = enum.auto()
    PERIODIC = enum.auto()
    POLE_AT_ZERO = enum.auto()  # Its slope divides by its operand.
    POLE_AT_ONE = enum.auto()  # Its slope divides by its operand's distance from ±1.
    CANCELLING = enum.auto()  # Near a zero, it magnifies its operand's error as a subtraction does.
    SATURATING = enum.auto()  # Many operands round to one result of ±1 or 2.
    FINITE = enum.auto()  # It does not overflow, in any type.
    POSITIVE = enum.auto()  # Its real results are never negative.


# Our operators stand here too, where their names differ from those of JAX's primitives.
_NAMES = {
    Kind.ARITHMETIC: """abs add add_any and ascend_masked ascend_rounded clamp
        convert_element_type copy div eq fma fmuladd ge gt integer_pow is_finite le lt max min
        mul ne neg not one_minus_square or select_n sign square stop_gradient sub xor""",
    Kind.FUNCTION: """acos acosh acospi asin asinh asinpi atan atan2 atan2pi atanh atanpi bessel_i0e
        bessel_i1e cbrt cos cosh cospi digamma erf erf_inv erfc exp exp2 exp2m1 expm1 igamma
        igamma_grad_a igammac lgamma log log1p log2 log2p1 logistic polygamma pow
        regularized_incomplete_beta rsqrt sin sinh sinpi tan tanh tanpi zeta""",
    Kind.KERNEL: "ascend_kernel ascend_operator",
    Kind.OTHER_ELEMENTWISE: """ceil clz complex conj eq_to floor imag le_to lt_to nextafter
        polynomial population_count real reduce_precision rem round shift_left
        shift_right_arithmetic shift_right_logical sqrt stage""",
    Kind.ADDITION: "add add_any sub",
    Kind.MULTIPLICATION: "div integer_pow mul square",  # XLA makes x · (1 / c) of x / c.
    Kind.COMPARISON: "eq ge gt le lt ne",
    Kind.COPY: "copy pvary stage",
    Kind.IDENTITY: """copy name optimization_barrier pvary reshard sharding_constraint stage
        stop_gradient""",
    Kind.RESHAPE: "reshape squeeze",
    Kind.BROADCAST: "broadcast_in_dim",
    Kind.TRANSPOSE: "transpose",
    Kind.OTHER_MOVE: """concatenate device_put dynamic_slice dynamic_update_slice gather neg pad rev
        scatter select_n slice split stack tile unstack""",
    Kind.INERT: """all_gather all_gather_invariant all_to_all custom_lin debug_callback debug_print
        empty empty2 mesh_cast pbroadcast ppermute""",
    Kind.REDUCTION: """argmax argmin ascend_sum reduce reduce_and reduce_max reduce_min reduce_or
        reduce_prod reduce_sum reduce_xor""",
    Kind.SUM: """ascend_sum cumsum psum psum2 psum_invariant reduce_sum reduce_window_sum
        scatter-add scatter-sub""",
    Kind.PRODUCT: "cumprod reduce_prod scatter-mul",
    Kind.EXTREME: """clamp cummax cummin max min reduce_max reduce_min reduce_window_max
        reduce_window_min scatter-max scatter-min""",
    Kind.ORDERING: "sort top_k",
    Kind.BILINEAR: "conv_general_dilated dot_general ragged_dot_general",
    Kind.OTHER_ALGEBRA: """cholesky cumlogsumexp fft iota qr reduce_window select_and_scatter_add
        triangular_solve tridiagonal_solve""",
    Kind.COLLECTIVE: "psum psum2 psum_invariant",
    Kind.CALL: """CustomJVPTraced CustomVJPTraced Einsum RematTraced ascend_call ascend_draw
        ascend_reduction call checkpoint closed_call custom_jvp_call custom_vjp_call eval_jaxpr jit
        remat2""",
    Kind.CONTROL: "Scan3 cond custom_linear_solve scan shard_map while",
    Kind.EXACT: """abs argmax argmin ceil eq eq_to floor ge gt is_finite le le_to lt lt_to ne
        nextafter reduce_precision rem round sign top_k""",
    Kind.DECISION: "bitcast_convert_type ceil empty empty2 floor nextafter rng_uniform round sign",
    Kind.FOREIGN: """call_exported ffi_call io_callback pallas_call pure_callback rng_bit_generator
        rng_uniform""",
    Kind.LOGARITHM: "log log2",
    Kind.PERIODIC: "cos cospi fmod rem sin sincos sinpi tan tanpi",
    Kind.POLE_AT_ZERO: "cbrt digamma div lgamma log log2 pow rsqrt sqrt",
    Kind.POLE_AT_ONE: "acos asin atanh erf_inv erfinv log1p log2p1",
    Kind.CANCELLING: "acosh digamma fma fmuladd lgamma one_minus_square",
    Kind.SATURATING: """cos cosh erf erfc exp expm1 igamma igammac logistic
        regularized_incomplete_beta sigmoid tanh""",
    Kind.FINITE: "logaddexp softplus",
    Kind.POSITIVE: "abs cosh erfc exp exp2 logistic sigmoid softplus sqrt square",
}
_NONE = Kind(0)
TABLE: dict[str, Kind] = collections.defaultdict(lambda: _NONE)
for _kind, _names in _NAMES.items():
    for _name in _names.split():
        TABLE[_name] |= _kind


def is_high_level(eqn: JaxprEqn) -> bool:
    """Whether it keeps its program and its rules in Python, as `custom_root` does on jax 0.12."""
    return eqn.primitive.name == "call_hi_primitive"


def title(eqn: JaxprEqn) -> str:
    """The name of its primitive, or of the operation where one primitive serves many."""
    if is_high_level(eqn):
        return type(*eqn.params.values()).__name__
    return eqn.params["composite"].name if "composite" in eqn.params else eqn.primitive.name


def function_name(eqn: JaxprEqn) -> str:
    """Its title, or for one of our operators, the name of the function that it computes."""
    if not has(eqn, Kind.KERNEL):
        return title(eqn)
    return (eqn.params.get("operator") or eqn.params["kernel"].function).name


def of(eqn: JaxprEqn) -> Kind:
    return TABLE.get(title(eqn), _NONE)


def has(eqn: JaxprEqn, kind: Kind) -> bool:
    """Whether it is of this kind, or of any in this union."""
    return bool(of(eqn).value & kind.value)


def computes(eqn: JaxprEqn, kind: Kind) -> bool:
    """As `has`, but one of our operators counts as the function that it computes."""
    return bool(TABLE.get(function_name(eqn), _NONE).value & kind.value)
