"""Python state round a wrapped function: it is seen, it is kept, or the call is refused."""

import collections
import dataclasses
import functools
import gc
import logging
import math
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax.experimental import jet

import jax_ascend_ops as ops
from jax_ascend_ops._programs.calling import tracing
from tests import programs
from tests.programs import X, assert_close

SCALE = 1.0
LAST = None


def counted(fn):
    """`fn` wrapped with no rewrite, which compiles faster, and a list that grows at each trace."""
    traces = []

    def unchanged(fn, call, arrays):
        traces.append(None)
        closed, skeleton = tracing.trace(fn, call, arrays)
        return skeleton.filled(jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *arrays))

    return tracing.transformed(fn, unchanged), traces


def wrap(fn):
    return counted(fn)[0]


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
    @parameterized.named_parameters(*FORMS)
    def test_a_callable_pytree_has_its_weights_traced(self, form):
        model = Tree(jnp.float32(2))
        fn, traces = counted(form(model))
        for scale in (2, 3):
            model.scale = jnp.float32(scale)
            assert_close(fn(X), scale * X)
        self.assertLen(traces, 1)

    @parameterized.named_parameters(*FORMS, ("closure", lambda model: lambda x: model(x)))
    def test_a_plain_callable_is_read_at_each_call(self, form):
        model = Plain()
        fn, traces = counted(form(model))
        for scale in (2.0, jnp.float32(3), jnp.float32(4), 2.0):
            model.scale = scale
            assert_close(fn(X), scale * X)
        self.assertLen(traces, 3)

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

    @parameterized.named_parameters(*FORMS[:2], ("closure", lambda model: lambda x: model.apply(x)))
    def test_an_attribute_that_is_not_read_costs_no_trace(self, form):
        model = Plain()
        fn, traces = counted(form(model))
        for model.step in range(3):
            fn(X)
        self.assertLen(traces, 1)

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


class MemoryTest(absltest.TestCase):
    def test_equal_unhashable_arguments_share_a_trace_and_are_not_kept(self):
        fn, traces = counted(lambda x, settings: x * settings.scale[0])
        references = []
        for _ in range(3):
            references.append(weakref.ref(settings := Settings([2.0])))
            fn(X, settings)
        del settings
        gc.collect()
        self.assertLen(traces, 1)
        self.assertEqual([reference() for reference in references], [None] * 3)

    def test_old_states_are_dropped(self):
        fn, references = wrap(lambda x, model: model(x)), []
        model = Plain()
        for i in range(12):
            model.scale = jnp.asarray(X + i)
            references.append(weakref.ref(model.scale))
            fn(X, model)
        gc.collect()
        self.assertIsNone(references[0]())
        model = Plain()
        fn(X, model)
        gc.collect()
        self.assertIsNone(references[-1]())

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
    state.scale[0] = 1


class SideEffectTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("dict", set_item, lambda: {"w": X}),
        ("dict_pop", lambda x, state: state.pop("n"), lambda: {"n": 1}),
        ("list", lambda x, state: state[0].append(x), lambda: ([],)),
        ("set", lambda x, state: state.add(1), set),
        ("deque", lambda x, state: state.append(1), collections.deque),
        ("object", set_scale, Plain),
        ("counter", count, Plain),
        ("slots", count, Slotted),
        ("dataclass", count, Settings),
        ("pytree", set_scale, lambda: Tree(X)),
        ("pytree_attribute", add_attribute, lambda: Tree(X)),
        ("array_in_object", fill, lambda: Plain(np.zeros(2))),
        ("generator", lambda x, rng: x + rng.normal(), lambda: np.random.default_rng(0)),
    )
    def test_a_mutated_argument_is_refused(self, fn, state):
        for call in (ops.substitute(fn), ops.inline(fn), functools.partial(ops.substitutions, fn)):
            with self.assertRaisesRegex(RuntimeError, "mutates an argument.*return it"):
                call(X, state())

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

    def test_an_escaping_tracer_is_refused_and_undone(self):
        history, long, model, last = [], [0] * 2000, Plain(), None

        def to_global(x):
            global LAST
            LAST = x

        def to_cell(x):
            nonlocal last
            last = x

        for fn in (
            to_global,
            to_cell,
            lambda x: history.append({"loss": x}),
            lambda x: long.append(x),
            lambda x: set_scale(x, model),
        ):
            with self.assertRaisesRegex(RuntimeError, "has side effects.*wrap instead"):
                wrap(fn)(X)
        self.assertEqual([LAST, last, history, model.scale], [None, None, [], 2.0])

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

        fn, traces = counted(Lazy())
        for _ in range(4):
            assert_close(fn(X), 6 * X)
        self.assertLen(traces, 2)

    def test_a_ref_may_be_written(self):
        def fn(ref):
            ref[...] += 1

        ref = jax.new_ref(jnp.zeros(()))
        for call in (functools.partial(wrap(fn), ref), wrap(lambda: fn(ref))):
            call(), call()
        self.assertEqual(ref[...], 4)


class FloatTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("is_integer", lambda x, p: x if p.is_integer() else -x),
        ("ratio", lambda x, p: x * p.as_integer_ratio()[1]),
        ("lookup", lambda x, p: x * {2.0: 1, 2.5: 3}[p]),
        ("math", lambda x, p: x * math.floor(2 * p)),
        ("format", lambda x, p: x * int(f"{p:.1f}"[-1])),
        ("isinstance", lambda x, p: x * p if isinstance(p, float) else x),
    )
    def test_the_value_is_used_where_it_is_needed(self, fn):
        wrapped = wrap(fn)
        for p in (2.0, 2.5, np.float64(2.5)):
            assert_close(wrapped(X, p), fn(X, float(p)))
        self.assertEmpty(ops.substitutions(fn, X, 2.0).replaced)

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
