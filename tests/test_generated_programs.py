"""No wrapper makes a generated program worse. `make fuzz` tries many more."""

import contextlib
import io
from unittest import mock

import jax
import jax.numpy as jnp
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from tests.generator import campaign, expressions, judge, shrinking
from tests.generator.cases import Case

PROGRAMS_PER_SEED = 12


def case_of(*texts, dtype="f32"):
    def meaning(name):
        return expressions.Expression(name) if name == "x" else None

    roots = tuple((expressions.parsed(text, meaning), True) for text in texts)
    return Case(roots, ("ops.stabilize({})", "jax.jit({})"), dtype)


def spoiled(spoil):
    """Replaces `stabilize` by a wrapper that spoils the last result."""

    def wrapper(fn):
        return lambda *xs: [*fn(*xs)[:-1], spoil(fn(*xs)[-1])]

    return mock.patch.object(ops, "stabilize", wrapper)


class GeneratedProgramTest(parameterized.TestCase):
    def test_no_wrapper_makes_a_program_worse(self):
        self.assert_none_is_worse(seed=1)

    @parameterized.parameters(2, 4)
    def test_more_programs(self, seed):
        self.assert_none_is_worse(seed)

    def assert_none_is_worse(self, seed):
        self.addCleanup(jax.clear_caches)  # They hold programs planned with lowered thresholds.
        tally = campaign.Tally()
        for case in campaign.drawn(seed, PROGRAMS_PER_SEED):
            if failure := tally.add(judge.verdict(case)):
                self.fail(judge.report(*shrinking.shrunk(case, failure, seconds=30)))
        self.assertGreater(tally.share, 0.3)


class JudgeTest(parameterized.TestCase):
    @parameterized.parameters(
        ("wrong value", "bf16", lambda y: y * 1.2),
        ("wrong value", "f32", lambda y: jnp.where(y == y.max(), 0, y)),
        ("changed type", "f16", lambda y: y.astype(jnp.float32)),
        ("ZeroDivisionError in <lambda>", "f32", lambda y: 1 / 0),
    )
    def test_a_fault_is_found(self, kind, dtype, spoil):
        with spoiled(spoil):
            self.assertEqual(judge.verdict(case_of("lax.exp(x)", dtype=dtype)).failure.kind, kind)

    def test_being_better_than_float64_is_no_fault(self):
        case = case_of("jnp.log(1 + x) * 1e30", "1 / jnp.log(jnp.exp(x))")
        self.assertIsNone(judge.verdict(case).failure)

    def test_a_failure_shrinks_to_a_script_that_runs(self):
        case = case_of("x + 1", "lax.exp(2 * x)")
        with spoiled(lambda y: -y), contextlib.redirect_stdout(io.StringIO()) as output:
            case, failure = shrinking.shrunk(case, judge.verdict(case).failure, seconds=600)
            exec(judge.report(case, failure), {})
        self.assertEqual(case.definition(), "def f(x):\n    r0 = x\n    return [r0]")
        self.assertEqual(case.shapes, {"x": (1, 1)})
        self.assertLen(set(output.getvalue().splitlines()), 2)


if __name__ == "__main__":
    absltest.main()
