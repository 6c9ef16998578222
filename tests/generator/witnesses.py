"""Runs plain JAX one primitive at a time, with other rounding errors than its own.

A result that such errors change was right only by luck, so no wrapper is held to it.
"""

import contextlib
import functools
import zlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import primitives

from tests import bounds, programs, support

TRIALS = 9
_FUNCTIONS = {support.OPERATORS[name].stands_for: name for name in programs.STANDING_IN}
_SUMS = lax.reduce_sum_p, lax.cumsum_p, lax.dot_general_p
_ADDITIONS = lax.add_p, lax.sub_p, primitives.add_jaxvals_p, *_SUMS
_PRODUCTS = lax.mul_p, lax.div_p, lax.integer_pow_p, lax.square_p, lax.sqrt_p
_REDUCED_EXTREMES = lax.reduce_max_p, lax.reduce_min_p
_EXTREMES = lax.max_p, lax.min_p, *_REDUCED_EXTREMES


@contextlib.contextmanager
def _altered(chosen, alter):
    """`alter` gets a primitive, its float result, its operands, and a way to run it on others."""

    def run(primitive, original, *operands, **params):
        y = original(*operands, **params)
        if not jnp.issubdtype(y.dtype, jnp.inexact if primitive is lax.fft_p else jnp.floating):
            return y
        again = functools.partial(original, **params)
        new = alter(primitive, np.asarray(y), list(map(np.asarray, operands)), again)
        new = jnp.asarray(np.asarray(new).astype(y.dtype))
        return y.at[...].set(new) if y.weak_type else new

    with contextlib.ExitStack() as stack, jax.disable_jit():
        for primitive in chosen:
            impl = functools.partial(run, primitive, primitive.impl)
            stack.enter_context(mock.patch.object(primitive, "impl", impl))
        yield


def _with_exact_pi(primitive, y, x, trial):
    """Makes a sine or a cosine zero wherever an exact π, and no rounding of x, might make it so.

    A huge float is an even integer, so in every other trial the cosine of a huge angle is 1.
    """
    if primitive not in (lax.sin_p, lax.cos_p):
        return y
    reach = 4 * float(jnp.finfo(y.dtype).eps) * abs(np.float64(x))
    exact = (reach > 1) & (primitive is lax.cos_p and trial % 2 == 0)
    return np.where(abs(np.float64(y)) < reach, exact, y)


def _with_nan(y, x, again):
    """On jax 0.10, a maximum or a minimum over an axis may drop a NaN."""
    return np.where(np.isnan(x).any(again.keywords["axes"]), np.nan, y)


def _largest_term(y, transform):
    axes = tuple(range(-len(transform.keywords["fft_lengths"]), 0))
    return np.float64(abs(y)).max(axes, keepdims=True)


def _most_accurate(primitive, y, operands, again):
    """A rounding error may be all that keeps a value from zero, or from overflow."""
    if primitive is lax.fft_p:
        return np.where(abs(y) < _largest_term(y, again) * 2.0**-22, 0, y)
    if primitive is lax.dot_general_p:
        again = functools.partial(again, preferred_element_type=np.dtype(np.float64))
    with jax.enable_x64(True):
        return np.asarray(again(*(x.astype(np.float64) for x in operands)))


@contextlib.contextmanager
def _nan_in_any_place(rng):
    """Where a NaN ranks says nothing about where the true value does."""

    def place(original, x, **params):
        either = rng.choice([-np.inf, np.inf], x.shape).astype(x.dtype) if np.isnan(x).any() else x
        return original(np.where(np.isnan(x), either, x), **params)

    with contextlib.ExitStack() as stack:
        for each in lax.argmax_p, lax.argmin_p, lax.top_k_p:
            stack.enter_context(
                mock.patch.object(each, "impl", functools.partial(place, each.impl))
            )
        yield


@contextlib.contextmanager
def other_roundings(trial, mode, has_pi):
    """Functions err within the mode's bound, and sums as if they were in another order.

    A function still gives equal results for equal arguments, and arithmetic is rounded as written,
    so errors that cancel by design still do. A NaN has either sign. Trial 0 changes nothing,
    and in the last functions and sums are rounded once, from float64.
    """
    rng = np.random.default_rng(trial)

    def alter(primitive, y, operands, again):
        if primitive is lax.linalg.cholesky_p:  # Only some builds of LAPACK stop at a NaN.
            return np.where(np.isnan(y).any((-2, -1), keepdims=True), np.nan, y)
        if trial == TRIALS - 1:
            y = _most_accurate(primitive, y, operands, again).astype(y.dtype)
            return _with_exact_pi(primitive, y, operands[0], trial) if has_pi else y
        if primitive is primitives.add_jaxvals_p:  # A gradient adds its terms in no set order.
            reach = (
                np.float64(abs(operands[0])) * float(jnp.finfo(y.dtype).eps) * (operands[1] != 0)
            )
            return y + reach * rng.choice([-1, 1], y.shape)
        if primitive in _SUMS:
            reach = np.float64(again(*map(abs, operands))) * float(jnp.finfo(y.dtype).eps)
            return y + reach * rng.choice([-1, 1], y.shape)
        if primitive is lax.fft_p:  # Even in float64, it is accurate only beside its largest term.
            reach = _largest_term(y, again) * 2.0**-48
            noise = rng.choice([-1, 1], (2, *y.shape))
            return y + reach * (noise[0] + 1j * noise[1] if np.iscomplexobj(y) else noise[0])
        if primitive in _REDUCED_EXTREMES:
            return _with_nan(y, operands[0], again)
        if primitive is lax.div_p:  # A logarithm's slope is 1 / x, which may be flushed.
            return np.where(abs(np.float64(operands[1])) * 2.0**-126 > 1, 0, y)
        name, bits = _FUNCTIONS[primitive], y.view(f"i{y.itemsize}")
        salt = zlib.crc32(f"{name} {trial}".encode()) | 1
        signs = {1: 1, 2: -1}.get(trial, (bits.astype(np.int64) * salt >> 31 & 1) * 2 - 1)
        ulps = 4 if mode == "high_performance" and y.itemsize == 4 else 1
        moved = (bits + signs * ulps).astype(bits.dtype).view(y.dtype)
        unbounded = abs(np.float64(operands[0])) > bounds.limit(name, mode)
        moved = np.where(unbounded, np.nan if trial % 2 else rng.uniform(-1, 1, y.shape), moved)
        moved = np.where(np.isfinite(y) & (y != 0), moved, y)
        moved = np.where(np.isnan(y), np.copysign(np.nan, trial % 2 - 0.5), moved).astype(y.dtype)
        return _with_exact_pi(primitive, moved, operands[0], trial) if has_pi else moved

    if not trial:
        yield
        return
    others = lax.div_p, lax.fft_p, lax.linalg.cholesky_p, primitives.add_jaxvals_p
    with (
        _nan_in_any_place(rng),
        _altered([*_FUNCTIONS, *_SUMS, *_REDUCED_EXTREMES, *others], alter),
    ):
        yield


def _overflowing(chosen, largest):
    def alter(_, y, *__):
        return np.where(abs(y) > largest(y.dtype), np.copysign(np.inf, y), y)

    return _altered(chosen, alter)


def less_headroom():
    """A gradient may add two terms before it multiplies them, and so overflow a binade sooner."""
    return _overflowing([lax.mul_p, lax.div_p], lambda dtype: jnp.finfo(dtype).max / 2)


def range_of(dtype):
    """In float64, shows where only an earlier error keeps a step within the range of `dtype`."""
    return _overflowing([*_FUNCTIONS, *_PRODUCTS], lambda _: float(jnp.finfo(dtype).max))


@contextlib.contextmanager
def doubted_float64(trial, has_pi):
    """Shows where float64 is itself wrong, or the program stands on a tie or a zero's sign.

    In float64 too, log(1 + x) is 0 at 1e-30, and log(exp(x)) is infinite at 1000. So every step
    errs a little, none overflows or underflows, and a value that cannot be known is NaN, or
    else wrong.
    """
    rng, eps, greater = np.random.default_rng(trial), np.finfo(np.float64).eps, lax.gt_p.impl

    def alter(primitive, y, operands, again):
        if primitive in _SUMS:
            y = y + np.asarray(again(*map(abs, operands))) * rng.normal(0, eps, y.shape)
        elif primitive not in _EXTREMES:
            ordinary = functools.reduce(
                np.logical_and, [np.isfinite(x) & (x != 0) for x in operands]
            )
            y = y * (1 + eps * rng.choice([-3, -2, -1, 1, 2, 3], y.shape))
            least = 0 if primitive in _ADDITIONS else 1e-300
            y = np.where(ordinary, np.copysign(np.clip(abs(y), least, 1e300), y), y)
        x = operands[-1]
        if primitive in (lax.add_p, lax.sub_p):  # What is only rounding error has either sign.
            y = np.where(abs(y) < 16 * eps * abs(x), np.copysign(y, trial // 2 % 2 - 0.5), y)
        elif primitive in (lax.log_p, lax.log1p_p):  # The operand may have been clipped.
            y = np.where(np.isfinite(y) & (abs(y) > 600), y * [np.nan, 2][trial % 2], y)
        elif primitive is lax.polygamma_p:  # JAX's is wrong below zero, in every type.
            y = np.where(x < 0, np.nan, y)
        elif primitive in _REDUCED_EXTREMES:
            y = _with_nan(y, x, again)
        elif has_pi:
            y = _with_exact_pi(primitive, y, x, trial)
        return np.where(y == 0, [0.0, -0.0][trial % 2], y)

    def compare(a, b):
        unknown = np.isnan(a) | np.isnan(b)
        return jnp.asarray(np.where(unknown, trial % 2 == 0, greater(a, b)))

    def betaln(a, b, original=jax.scipy.special.betaln):  # JAX's is wrong below zero.
        return jnp.where((a < 0) | (b < 0), np.nan, original(a, b))

    with (
        mock.patch.object(jax.scipy.special, "betaln", betaln),
        _nan_in_any_place(rng),
        _altered([*_FUNCTIONS, *_ADDITIONS, *_PRODUCTS, *_EXTREMES, lax.polygamma_p], alter),
        mock.patch.object(lax.gt_p, "impl", compare),
        mock.patch.object(lax.lt_p, "impl", lambda a, b: compare(b, a)),
        mock.patch.object(lax.ge_p, "impl", compare),  # The slope of abs at 0 changes sides.
    ):
        yield
