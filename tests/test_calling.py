"""Python state round a wrapped function: it is seen, it is kept, or the call is refused."""

import collections
import dataclasses
import functools
import gc
import logging
import math
import types
import warnings
import weakref
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax.experimental import jet

import jax_ascend_ops as ops
from jax_ascend_ops._programs.calling import wrapping
from tests import programs
from tests.programs import X, assert_close

SCALE = 1.0
wrap = functools.partial(ops.substitute, only=())  # It compiles faster.
WRAPPERS = ops.substitute, ops.stabilize, ops.reproducible, ops.inline


class Plain:
    def __init__(self, scale=2.0):
        self.scale = scale

    def __call__(self, x):
        return self.apply(x)

    def apply(self, x):
        return self.factor * x

    @property
    def factor(self):
        return self.scale


@jax.tree_util.register_pytree_node_class
class Tree(Plain):
    def tree_flatten(self):
        return [self.scale], None

    @classmethod
    def tree_unflatten(cls, _, leaves):
        return cls(*leaves)


@dataclasses.dataclass
class Settings:
    scale: object = 2.0


@dataclasses.dataclass(slots=True, eq=False)
class Slotted:
    scale: object = 2.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class WithStaticField:
    inner: Plain = dataclasses.field(metadata={"static": True})


FORMS = (
    ("itself", lambda model: model),
    ("bound_method", lambda model: model.apply),
    ("partial", lambda model: functools.partial(Plain.apply, model)),
    ("partial_of_method", lambda model: functools.partial(model.apply)),
    ("keyword", lambda model: functools.partial(lambda x, m: m(x), m=model)),
)


class FreshnessTest(parameterized.TestCase):
    @parameterized.named_parameters(*FORMS, ("closure", lambda model: lambda x: model(x)))
    def test_a_callable_is_read_at_each_call(self, form):
        for model in Tree(), Plain():
            fn = wrap(form(model))
            for scale in (2.0, jnp.float32(3), jnp.float32(4), 2.0):
                model.scale = scale
                assert_close(fn(X), scale * X)

    @parameterized.product(wrapper=WRAPPERS, dtype=["float32", "float64"])
    def test_a_large_table_that_is_changed_in_place(self, wrapper, dtype):
        table = np.ones(50_000, dtype)
        fn = wrapper(lambda x: (x[0] * 0 + table)[-3])
        for table[-3] in 1, 2, 3:
            self.assertEqual(fn(X), table[-3])

    def test_a_constant_that_stops_being_one(self):
        ones = np.ones(8, np.float32)
        fn = ops.stabilize(lambda x: jnp.log(ones + x))
        assert_close(fn(X), np.log1p(X))
        ones[3] = 2
        assert_close(fn(X), np.log(ones + X))

    @parameterized.parameters(*WRAPPERS)
    def test_a_derivative_rule_that_changes_while_its_function_does_not(self, wrapper):
        def fn(x):
            @jax.custom_vjp
            def same(x):
                return x

            same.defvjp(lambda x: (x, None), lambda _, t: (t * model.scale,))
            return same(x)

        model, wrapped = Plain(), wrapper(fn)
        for model.scale in 2.0, 3.0:
            self.assertEqual(jax.grad(wrapped)(1.0), model.scale)
            self.assertEqual(jax.jit(jax.grad(wrapped))(1.0), model.scale)

    def test_a_forward_rule_that_changes_at_either_order(self):
        def fn(x):
            inner, outer = jax.custom_jvp(lambda x: x), jax.custom_jvp(lambda x: x)
            inner.defjvps(lambda t, y, x: t * second)
            outer.defjvps(lambda t, y, x: t * inner(x) * first)
            return outer(x)

        wrapped = wrap(fn)
        for first, second in (2.0, 3.0), (5.0, 3.0), (5.0, 7.0), (2.0, 3.0):
            self.assertEqual(jax.grad(wrapped)(1.0), first)
            self.assertEqual(jax.grad(jax.grad(wrapped))(1.0), first * second)

    def test_gradients_reach_the_weights_of_a_callable(self):
        for cls in (Tree, Plain):
            got = jax.grad(lambda w, cls=cls: ops.substitute(cls(w))(X).sum())(2.0)
            assert_close(got, X.sum())

    def test_a_callable_may_need_the_values_of_its_arrays(self):
        mask, table = jnp.array([True, False] * 4), np.float64([1 + 1e-12])
        assert_close(wrap(functools.partial(lambda m, x: x[m], mask))(X), X[::2])
        fn = functools.partial(
            lambda t, w, x: jnp.float32((t - 1) * 1e12) * w * x, table, jnp.ones(8)
        )
        assert_close(wrap(fn)(X), X, 1e-3)

    @parameterized.parameters(Plain, Settings, Slotted, types.SimpleNamespace)
    def test_an_argument_that_changes_between_calls(self, cls):
        fn = wrap(lambda x, s: x * s.scale[0][-1])
        settings = cls(scale=[np.ones(5000, np.float32)])
        assert_close(fn(X, settings), X)
        settings.scale[0][-1] = 2
        assert_close(fn(X, settings), 2 * X)
        settings.scale[0] = [3]
        assert_close(fn(X, settings), 3 * X)

    def test_an_object_in_a_static_field(self):
        fn, model = wrap(lambda m, x: m.inner(x)), WithStaticField(Plain())
        fn(model, X)
        model.inner.scale = 3.0
        assert_close(fn(model, X), 3 * X)

    def test_an_object_whose_state_python_cannot_list(self):
        fn, data = wrap(lambda x, data: x * data[0]), bytearray([2])
        fn(X, data)
        data[0] = 3
        assert_close(fn(X, data), 3 * X)

    def test_closures_globals_classes_and_modules(self):
        class Constants:
            scale = 1.0

        module, options, weight = types.ModuleType("settings"), {"scale": 1.0}, jnp.float32(1)
        module.scale = 1.0

        def helper(x):
            return x * SCALE * Constants.scale * module.scale

        fn = wrap(jax.vmap(lambda x: helper(x) * options["scale"] * weight))
        assert_close(fn(X), X)
        self.addCleanup(globals().update, SCALE=1.0)
        for i, change in enumerate(
            [
                lambda: globals().update(SCALE=2.0),
                lambda: setattr(Constants, "scale", 2.0),
                lambda: setattr(module, "scale", 2.0),
                lambda: options.update(scale=2.0),
            ]
        ):
            change()
            assert_close(fn(X), 2 ** (i + 1) * X)
        weight = jnp.float32(2)
        assert_close(fn(X), 32 * X)

    def test_objects_that_are_alike_keep_their_identity(self):
        first, second = Plain(), Plain()
        fn = wrap(lambda x, which: x if which is first else -x)
        assert_close([fn(X, first), fn(X, second)], [X, -X])

    def test_a_returned_argument_is_the_callers_own(self):
        fn = wrap(lambda x, settings: (x, settings))
        for settings in (Settings(), Settings()):
            self.assertIs(fn(X, settings)[1], settings)

    def test_one_wrapper_inside_another(self):
        model = Plain()
        fn = ops.inline(ops.substitute(model))
        fn(X)
        model.scale = 3.0
        assert_close(fn(X), 3 * X)


def layered(m, w, rate=0.5):
    """A new function each time, with a rule, a loop and a reduction in it."""

    def fn(x):
        y = jax.lax.scan(lambda y, _: (m.cos(y), None), jax.nn.relu(x * w), length=2)[0]
        return jnp.log(1 + jnp.exp(y * rate)).sum()

    return fn


class CompilingTest(parameterized.TestCase):
    @parameterized.product(wrapper=WRAPPERS, outside=[lambda f: f, jax.grad])
    def test_a_repeated_call_compiles_nothing(self, wrapper, outside):
        cases = [(jnp.asarray(X + i), 0.3 + i / 7) for i in range(3)]
        outside(wrapper(layered(ops, *cases[0])))(X)
        with programs.compilations() as compiled:
            got = [outside(wrapper(layered(ops, *case)))(X) for case in cases]
        self.assertEmpty(compiled)
        assert_close(got, [programs.run(outside(layered(jnp, *case)), X) for case in cases])

    def test_nor_does_an_array_that_an_inner_jit_closes_over(self):
        tables = [jnp.asarray(X + i) for i in range(2)]
        for table in tables:
            with programs.compilations() as compiled:
                got = ops.substitute(jax.jit(lambda x, t=table: jnp.sin(x) * t))(X)
            assert_close(got, np.sin(X) * np.asarray(table))
        self.assertEmpty(compiled)

    def test_nor_does_a_callback(self):
        seen = []

        @ops.substitute
        def fn(x):
            jax.debug.callback(lambda y: seen.append(y), jnp.sin(x))
            return jax.lax.map(lambda y: jnp.cos(y), x)

        fn(X)
        with programs.compilations() as compiled:
            assert_close(fn(X), np.cos(X))
        self.assertEmpty(compiled)
        assert_close(seen, [np.sin(X)] * 2)

    def test_one_warning_says_that_jit_goes_outside(self):
        def run(fn):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                for _ in range(4):
                    fn(X)
            return caught

        with mock.patch.object(wrapping, "_PATIENCE", 1e-9):
            (warning,) = run(wrap(lambda x: x + 1))
            self.assertEmpty(run(jax.jit(wrap(lambda x: x + 1))))
        self.assertRegex(str(warning.message), "put jax.jit.* outside")
        self.assertEqual(warning.filename, __file__)
        self.assertEmpty(run(wrap(lambda x: x + 1)))

    @parameterized.parameters(*WRAPPERS, lambda f: ops.inline(ops.stabilize(f)))
    def test_a_donated_argument_is_given_up(self, wrapper):
        update = jax.jit(lambda big, x: big.at[0].set(jnp.sin(x[0])), donate_argnums=0)
        big, x = jnp.zeros(1000), jnp.asarray(X)
        address = big.unsafe_buffer_pointer()
        new = wrapper(update)(big, x)
        self.assertEqual((big.is_deleted(), x.is_deleted()), (True, False))
        self.assertEqual(new.unsafe_buffer_pointer(), address)
        assert_close(new[:2], np.float32([np.sin(X[0]), 0]))

    def test_an_argument_that_is_passed_twice_is_not_donated(self):
        double, x = jax.jit(lambda x: 2 * x, donate_argnums=0), jnp.asarray(X)
        assert_close(wrap(lambda a, b: (b + 1) * double(a))(x, x), (X + 1) * 2 * X)


class MemoryTest(absltest.TestCase):
    def test_no_argument_and_no_closed_over_array_is_kept(self):
        fn, model = wrap(lambda x, model: model(x)), Plain(jnp.asarray(X))
        references = weakref.ref(model), weakref.ref(model.scale)
        fn(X, model), jax.grad(lambda x: fn(x, model).sum())(X)  # noqa: F821
        del model
        gc.collect()
        self.assertEqual([reference() for reference in references], [None] * 2)

    def test_no_tracer_is_kept(self):
        model = Plain()
        fn = wrap(lambda x, tree, p: model(x) * tree.scale * p)

        def outer(w):
            model.scale = w
            try:
                return fn(X, Tree(w), 0.5).sum()
            finally:
                model.scale = None

        with jax.checking_leaks():
            assert_close(jax.jit(jax.grad(outer))(2.0), 2 * X.sum())


def set_item(x, state):
    state["w"] = x


def set_scale(x, state):
    state.scale = x


def add_attribute(x, state):
    state.last = x


def count(x, state):
    state.scale += 1


def fill(x, state):
    state.scale[0] += 1


class SideEffectTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("dict", set_item, lambda: {"w": X}),
        ("dict_pop", lambda x, state: state.pop("n"), lambda: {"n": 1}),
        ("list", lambda x, state: state[0].append(x), lambda: ([],)),
        ("deque", lambda x, state: state.append(x), collections.deque),
        ("object", set_scale, Plain),
        ("slots", set_scale, Slotted),
        ("nested", lambda x, state: state.scale["log"].append(x), lambda: Settings({"log": []})),
        ("pytree", set_scale, lambda: Tree(X)),
        ("pytree_attribute", add_attribute, lambda: Tree(X)),
    )
    def test_a_mutated_argument_is_refused(self, fn, state):
        for call in (ops.substitute(fn), ops.inline(fn), functools.partial(ops.substitutions, fn)):
            with self.assertRaisesRegex(RuntimeError, "mutates an argument.*return it"):
                call(X, state())

    @parameterized.named_parameters(
        ("set", lambda x, state: state.add(len(state)), set, len),
        ("counter", count, lambda: Plain(0), lambda state: state.scale),
        ("slots", count, lambda: Slotted(0), lambda state: state.scale),
        ("dataclass", count, lambda: Settings(0), lambda state: state.scale),
        ("array_in_object", fill, lambda: Plain(np.zeros(2)), lambda state: state.scale[0]),
    )
    def test_a_change_to_the_callers_own_object_happens_at_each_call(self, fn, make, read):
        state, wrapped = make(), wrap(fn)
        wrapped(X, state), wrapped(X, state)
        self.assertEqual(read(state), 2)

    def test_a_generator_draws_at_each_call(self):
        fn, rng = wrap(lambda x, rng: x + rng.normal()), np.random.default_rng(0)
        expected = [X + n for n in np.random.default_rng(0).normal(size=2)]
        assert_close([fn(X, rng), fn(X, rng)], expected)

    def test_a_mutated_numpy_array_is_refused(self):
        def fn(x):
            x[0] = 1

        with self.assertRaises(TypeError) as caught:
            wrap(fn)(X.copy())
        self.assertIn("mutates an argument", " ".join(caught.exception.__notes__))

    def test_a_method_that_mutates_its_object_is_refused_and_undone(self):
        class Running(Plain):
            def update(self, x, p):
                self.scale = x * p

        model = Running()
        for _ in range(2):
            with self.assertRaisesRegex(RuntimeError, "update mutates.*'scale' of the Running"):
                wrap(model.update)(X, 0.5)
        self.assertEqual(model.scale, 2.0)

    def test_a_tracer_that_escapes_into_a_closure_cannot_be_used(self):
        history = []
        wrap(lambda x: history.append(x))(X)
        with self.assertRaises(jax.errors.UnexpectedTracerError):
            history[0] + 1

    def test_a_result_that_hides_a_tracer_is_refused(self):
        for fn in (lambda x: Plain(x), lambda x: lambda: x):
            with self.assertRaisesRegex(RuntimeError, "holds a traced array but is no pytree"):
                wrap(fn)(X)

    def test_caches_and_loggers_are_no_mutation(self):
        class Lazy:
            def __init__(self):
                self.log, self._table, self._cache = logging.getLogger("lazy"), None, {}

            @functools.cached_property
            def scale(self):
                return 2.0

            def __call__(self, x):
                self.log.debug("traced")
                if self._table is None:
                    self._table = np.float32(3)
                return x * self.scale * self._table * self._cache.setdefault(x.shape, 1.0)

        fn = wrap(Lazy())
        for _ in range(4):
            assert_close(fn(X), 6 * X)

    def test_a_ref_may_be_written(self):
        def fn(ref):
            ref[...] += 1

        ref = jax.new_ref(jnp.zeros(()))
        for call in (functools.partial(wrap(fn), ref), wrap(lambda: fn(ref))):
            call(), call()
        self.assertEqual(ref[...], 4)


def by_type(x, p):
    match p:
        case float():
            return x * p
    return -x


class FloatTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("is_integer", lambda x, p: x if p.is_integer() else -x),
        ("ratio", lambda x, p: x * p.as_integer_ratio()[1]),
        ("lookup", lambda x, p: x * {2.0: 1, 2.5: 3}[p]),
        ("math", lambda x, p: x * math.floor(2 * p)),
        ("format", lambda x, p: x * int(f"{p:.1f}"[-1])),
        ("isinstance", lambda x, p: x * p if isinstance(p, float) else x),
        ("match", by_type),
    )
    def test_the_value_is_used_where_it_is_needed(self, fn):
        wrapped = wrap(fn)
        for p in (2.0, 2.5, np.float64(2.5)):
            assert_close(wrapped(X, p), fn(X, float(p)))
        self.assertEmpty(ops.substitutions(fn, X, 2.0).replaced)

    def test_a_numpy_integer_may_be_a_size(self):
        assert_close(wrap(lambda x, n: x[:n])(X, np.int64(3)), X[:3])

    def test_the_functions_own_error_comes_through(self):
        with self.assertRaisesRegex(KeyError, "0.5"):
            wrap(lambda x, p: {}[p])(X, 0.5)


class JetTest(absltest.TestCase):
    def test_before_and_after_a_call(self):
        fn = ops.substitute(lambda x: jnp.sin(x))
        for _ in range(2):
            assert_close(fn(X), np.sin(X))
            assert_close(programs.run(lambda x: jet.jet(fn, [x], [[x]])[1], X), [X * np.cos(X)])
        assert_close(jet.jet(fn, [X], [[X]])[1], [X * np.cos(X)])


if __name__ == "__main__":
    absltest.main()
