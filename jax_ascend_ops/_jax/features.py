"""What the installed jax can do. No other module of the package asks for its version.

`make releases` checks the package on every release that it admits.
"""

from typing import Any

import jax
from jax import lax
from jax.extend.mlir.dialects import stablehlo

_VERSION = jax.__version_info__

# `lax.fma` exists, as it does from jax 0.12.1.
HAS_FMA = hasattr(lax, "fma")

# An exported program may hold a fused multiply-add. `jax.export` writes a StableHLO that is four
# weeks old, and on jax 0.12.1 that has no such operation.
EXPORTS_FMA = HAS_FMA and _VERSION >= (0, 12, 2)

# `stablehlo.map` exists. Every release so far has it, but StableHLO lists it as deprecated.
HAS_MAP = hasattr(stablehlo, "MapOp")

# A map's result is sharded as its operands are. Earlier releases gather them on every device.
SHARDS_MAPS = _VERSION >= (0, 12, 1)

# XLA folds a large map of constants in its interpreter, which takes 0.15 ms an element.
FOLDS_LARGE_MAPS = _VERSION < (0, 12)

# It does the same to a large variadic reduction, at 0.01 ms an element.
FOLDS_LARGE_REDUCTIONS = _VERSION < (0, 12)

# XLA moves a `reverse` through a map of two operands as if it were an addition, and aborts.
REVERSES_MAPS = _VERSION < (0, 12, 1)

# XLA aborts on a table inside a map, in a loop so small that it compiles it as one function.
LOSES_TABLES_IN_SMALL_LOOPS = _VERSION < (0, 12, 1)

# XLA simplifies log(exp(a)) to a; exp(a) · exp(b) to exp(a + b), and the like; and log(a ** b) to
# b · log(a). It gave these up one at a time.
MERGES_LOG_OF_EXP = _VERSION < (0, 11, 1)
MERGES_EXPONENTIALS = _VERSION < (0, 11, 2)
MERGES_LOG_OF_POWER = _VERSION < (0, 12, 1)

# A CPU loop ends at `optimization_barrier`. Earlier releases fuse through it.
KEEPS_BARRIERS = _VERSION >= (0, 12)

# The parts of a concatenation are written straight into it. Earlier releases give each part a
# temporary, and copy it.
FUSES_JOINS = _VERSION >= (0, 12)

# A derivative rule inside a Pallas kernel may use symbolic zeros. Earlier, Mosaic may refuse them.
PALLAS_TAKES_SYMBOLIC_ZEROS = _VERSION >= (0, 12)

# What `jit` takes as `inline` to be written out while its caller is traced. Later releases read
# True as "when the program is lowered".
INLINE_EARLY: Any = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True

# What it takes for XLA to optimise its body once for all its calls, where XLA can.
INLINE_LATE: Any = jax.Inline.XLA_LATE if hasattr(jax, "Inline") else False
