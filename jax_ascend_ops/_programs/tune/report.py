"""The report that `tune` gives."""

import dataclasses

from jax_ascend_ops._programs.substitute import policy
from jax_ascend_ops._programs.substitute.report import Substitutions

_NOTICED = 1.1  # A trial that is so much better than the outcome needs an explanation.


@dataclasses.dataclass(frozen=True, repr=False)
class Tuning:
    """What `tune` chose. Printed, it is a short page.

    Attributes:
      code: The expression that makes the same choice with no search. A function that has no
        name of its own is `fn` there.
      gain: How many times faster than the plain program it was, on the given arguments.
      calls: As from `substitutions`: which calls have our bounds, and which stay JAX's.
      trials: The code of each candidate, with its gain during the search, or why it was rejected.
    """

    __module__ = "jax_ascend_ops"

    code: str
    gain: float
    calls: Substitutions
    trials: dict[str, float | str]

    def __repr__(self) -> str:
        gain = f"{self.gain:.2f} times faster than the plain program."
        calls = str(self.calls).replace(f"left: {policy.NOT_NAMED}", "stays JAX's")
        outside = ", put your library's jit outside" * (not self.code.startswith("jax.jit("))
        outcomes = {
            code: f"rejected, as {found}:" if isinstance(found, str) else f"{found:5.2f}"
            for code, found in self.trials.items()
        }
        best = max((x for x in self.trials.values() if not isinstance(x, str)), default=1)
        if self.gain <= 1:
            gain = "The plain program is as fast as any that was tried."
        if best > _NOTICED * self.gain:
            gain += (
                f"\nA trial below reads {best:.2f}, but that did not hold when it was timed again."
                "\nTrials are short, so other work on the machine can distort them."
            )
        return "\n".join(
            [
                gain,
                f"To make this choice with no search{outside}:\n    {self.code}",
                f"\nWhat is replaced has our bounds:\n{calls}",
                "\nTried:",
                *(f"    {outcome}  {code}" for code, outcome in outcomes.items()),
            ]
        )
