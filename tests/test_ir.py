"""The core that the wrappers share: its layers, its passes and its keys."""

import pathlib
import re

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

from jax_ascend_ops import _programs
from jax_ascend_ops._programs.ir import flattening, keys
from jax_ascend_ops._programs.stabilize.recognition import replace_formulas
from jax_ascend_ops._programs.substitute import pipeline
from jax_ascend_ops._programs.substitute.cpu.regions import defer_stretches
from jax_ascend_ops._programs.substitute.job import Job
from jax_ascend_ops._programs.substitute.policy import Policy
from tests import programs
from tests.programs import X

LAYERS = ["ir", "calling", "substitute", "inline", "reproducible", "stabilize", "audit", "tune"]
PASSES = replace_formulas, *pipeline.ANYWHERE, *pipeline.ON_A_CPU


class LayerTest(absltest.TestCase):
    def test_a_folder_imports_only_those_below_it(self):
        root = pathlib.Path(_programs.__file__).parent
        for path in root.glob("*/**/*.py"):
            own = LAYERS.index(path.relative_to(root).parts[0])
            named = re.findall(r"ops\._programs\.(\w+)", path.read_text(encoding="utf-8"))
            self.assertContainsSubset(named, LAYERS[: own + 1], path)
        self.assertEqual([path.name for path in root.glob("*.py")], ["__init__.py"])


def everything(x):
    y = lax.map(jnp.tanh, jnp.exp(jnp.tanh(jnp.exp(x))))
    softplus = jnp.log(1 + jnp.exp(y)).sum(1)
    drawn = jax.random.uniform(jax.random.key(0), x.shape)
    signs = jnp.sign(x[:4]).astype(jnp.bfloat16)
    product = (signs @ signs).astype(x.dtype)
    return drawn, jnp.sin(x), jnp.cos(x), softplus, jax.nn.softmax(x * 0.3), product


def described(program):
    return str(program.traced()), [eqn.params.get("in_row") for eqn in program.eqns].count(True)


class PassTest(parameterized.TestCase):
    @parameterized.named_parameters((each.__name__, i) for i, each in enumerate(PASSES))
    def test_each_pass_gives_another_program_that_runs(self, index):
        x = np.resize(X, (1024, 4))
        closed, size = (
            jax.make_jaxpr(everything)(x),
            256 if PASSES[index] is defer_stretches else (),
        )
        policy = Policy("correctly_rounded", stabilizes=True, blocks=size, widens_products=True)
        before, after = (Job(policy, PASSES[:count])(closed) for count in (index, index + 1))
        self.assertNotEqual(*map(described, (before, after)))
        expected = list(programs.run(everything, x))
        programs.assert_close(programs.run(after.__call__, x), expected)

    def test_a_program_prints_its_steps(self):
        program = flattening.flatten(jax.make_jaxpr(lambda x: jax.jit(jnp.exp)(x) * 2)(X))
        self.assertEqual(str(program), "inputs %0\n%1 = exp %0\n%2 = mul %1 2.0\nresults %2")


class KeyTest(absltest.TestCase):
    def test_programs_have_one_key_only_if_they_are_the_same(self):
        def functions():
            table = X.copy()
            for constant in 0.0, -0.0, 1.0:
                yield lambda x, c=constant: jnp.copysign(x, c)
                yield lambda x, c=constant: lax.map(lambda y: jnp.copysign(y, c), x)
                yield lambda x, c=constant: x.at[jnp.arange(9)].get(mode="fill", fill_value=c)
                table[0] = constant
                yield jax.jit(lambda x: x * table)
            yield from (lambda x: x - x[::-1], lambda x: x[::-1] - x, lambda x: (x, -x))
            yield from (lambda x: (-x, x), lambda x: x.astype("f2"), lambda x: x.cumsum())
            yield from (jax.nn.relu, jax.nn.softplus)

        def found():
            return [keys.of_jaxpr(jax.make_jaxpr(lambda x: f(x))(X))[:2] for f in functions()]  # noqa: B023

        self.assertEqual(found(), found())
        self.assertLen(set(found()), len(found()))


if __name__ == "__main__":
    absltest.main()
