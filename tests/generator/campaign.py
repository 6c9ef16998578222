"""What the seeded test and the command share."""

import dataclasses
import gc

import hypothesis
import jax

from tests.generator import judge, strategies

BATCH = 50  # JAX's caches are cleared after this many programs, which bounds the memory.


@dataclasses.dataclass
class Tally:
    programs: int = 0
    elements: int = 0
    judged: int = 0

    def add(self, verdict):
        """Counts a verdict, and returns its failure."""
        self.programs += 1
        self.elements += verdict.elements
        self.judged += verdict.judged
        return verdict.failure

    @property
    def share(self):
        return self.judged / max(self.elements, 1)


def drawn(seed, count):
    """Cases that depend only on the seed, the tables and the versions of jax and Hypothesis."""
    found = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategies.cases())
    def collect(case):
        found.append(case)

    with judge.usual_rules():
        collect()
    return list(dict.fromkeys(found))


def forget():
    jax.clear_caches()
    gc.collect()
