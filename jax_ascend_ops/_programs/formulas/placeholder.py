"""An equation that says "this operator", for a function of which JAX has no primitive.

It exists only between the recognition of a formula and `planning`, which treats it as it does a
primitive of JAX's that is to be replaced. It is never run, differentiated or lowered.
"""

from typing import Any

from jax import Array
from jax.extend.core import Primitive

from jax_ascend_ops._core import promotion
from jax_ascend_ops._core.definition import Operator

operator_p = Primitive("ascend_operator")


@operator_p.def_abstract_eval
def _type(first: Any, *_: Any, operator: Operator) -> Any:
    return first.update(weak_type=False)


def call(operator: Operator, *operands: Array) -> Array:
    return operator_p.bind(*promotion.broadcast(*operands), operator=operator)
