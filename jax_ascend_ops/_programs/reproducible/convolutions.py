"""Correctly rounded convolutions, as matrix products of patches.

A backend's own convolution may go by an FFT or by Winograd's method, which multiply nothing
exactly. Padding and the gaps of a dilated input are zeros, so an infinite weight makes NaN of them.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._programs.reproducible import dots

_MOST_PATCH_ELEMENTS = 2**22  # At one time, as the patches are many times larger than the input.


def _offsets(count: int, shape: Sequence[int], steps: Sequence[int], room: Sequence[int]) -> Array:
    """Where the points of a grid lie in a flattened array. Past the last, they start again."""
    rest, total = lax.iota(np.int32, count), jnp.zeros(count, np.int32)
    for axis in reversed(range(len(shape))):
        total += rest % shape[axis] * (steps[axis] * math.prod(room[axis + 1 :]))
        rest //= shape[axis]
    return total


def convolve(x: Array, w: Array, aval: Any, params: Any, on_one_cpu: bool) -> Array:
    """`lax.conv_general_dilated` with these parameters, whose result has the type `aval`."""
    x_axes, w_axes, y_axes = params["dimension_numbers"]
    batch, features, *shape = (aval.shape[axis] for axis in y_axes)
    if not (x.size and w.size and aval.size):
        return jnp.zeros_like(x, aval.dtype, aval.shape)
    gaps = zip(params["padding"], params["lhs_dilation"], strict=True)
    padding = [(0, 0, 0), *((*ends, dilation - 1) for ends, dilation in gaps), (0, 0, 0)]
    x = lax.pad(x.transpose(x_axes[0], *x_axes[2:], x_axes[1]), x.dtype.type(0), padding)
    w = w.transpose(*w_axes[2:], w_axes[1], w_axes[0])
    room, window, channels = x.shape[1:-1], w.shape[:-2], w.shape[-2]

    # One of the two counts of groups is 1.
    by_batch, by_feature = params["batch_group_count"], params["feature_group_count"]
    groups = by_batch * by_feature
    x = x.reshape(by_batch, batch, -1, by_feature, channels).transpose(0, 3, 1, 2, 4)
    x = x.reshape(groups, batch, -1, channels)
    w = w.reshape(-1, channels, groups, features // groups)
    taps = _offsets(len(w), window, params["rhs_dilation"], room)

    def outputs(starts: Array) -> Array:
        patches = x.at[:, :, starts[:, None] + taps[None]].get(mode="promise_in_bounds")
        return dots.dot(patches, w, (((3, 4), (0, 1)), ((0,), (2,))), aval.dtype, on_one_cpu)

    places = math.prod(shape)
    blocks = min(places, -(-places * groups * batch * len(w) * channels // _MOST_PATCH_ELEMENTS))
    starts = _offsets(-(-places // blocks) * blocks, shape, params["window_strides"], room)
    y = lax.map(outputs, starts.reshape(blocks, -1)).transpose(2, 1, 4, 0, 3)
    y = y.reshape(batch, features, -1)[..., :places].reshape(batch, features, *shape)
    return y.transpose(*np.argsort(y_axes))
