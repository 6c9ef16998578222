"""Under `reproducible`, each operation is its exact rational value, rounded once."""

import functools
import hashlib
import inspect
import json
import pathlib
import re
import subprocess
import sys
from fractions import Fraction

import gmpy2
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_ascend_ops as ops
from jax_ascend_ops._programs.ir import kinds
from jax_ascend_ops._programs.reproducible import decompositions, dots
from tests import libraries, programs, support

DTYPES = "float32", "bfloat16", "float16"
DIGESTS = pathlib.Path(__file__).with_name("reproducible_digests.json")


def rational(x):
    return np.frompyfunc(lambda each: gmpy2.mpq(float(each)), 1, 1)(np.float64(x))


def rounded(exact, dtype):
    """To nearest, ties to even, with zero below 2^-126."""
    limits = jnp.finfo(dtype)

    def one(value):
        value = Fraction(int(value.numerator), int(value.denominator))
        if abs(value) < Fraction(1, 2**126):
            return 0.0
        exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
        exponent -= abs(value) < Fraction(2) ** exponent
        unit = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
        return float(round(value / unit) * unit)

    with np.errstate(over="ignore"):
        return np.vectorize(one, otypes=[float])(exact).astype(jnp.dtype(dtype))


def assert_same_bits(got, expected):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert a.dtype == b.dtype, (a.dtype, b.dtype)
        np.testing.assert_array_equal(support.bit_patterns(a), support.bit_patterns(b))


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(jnp.dtype(dtype))


def scattered(*shape, dtype="float32", seed=0, share=1.0):
    """Numbers of every size in this share of the type's range."""
    limits, rng = jnp.finfo(dtype), np.random.default_rng(seed)
    sizes = 2 ** rng.uniform(limits.minexp * share, (limits.maxexp - 1) * share, shape)
    return (rng.choice([-1, 1], shape) * sizes).astype(jnp.dtype(dtype))


def hard_rows(dtype):
    """Ties, a term far past a tie on either side, cancellation, overflow, and huge ranges."""
    limits = jnp.finfo(dtype)
    half, top = float(limits.eps) / 2, float(limits.max)
    far = 2.0**-24 if dtype == "float16" else 2.0**-100 * half
    rows = [[1, half], [1, 3 * half], [1, half, far], [1, 3 * half, -far], [-1, -half, -far]]
    rows += [[top, top, -top, far, -top], [top, top], [top, 1, -top], [0], [-0.0] * 8]
    rows = np.array([row + [0] * (8 - len(row)) for row in rows]).astype(jnp.dtype(dtype))
    wild = scattered(20, 8, dtype=dtype)
    return np.concatenate([rows, wild, np.concatenate([wild[:, :5], -wild[:, :3]], 1)])


class SumTest(parameterized.TestCase):
    @parameterized.parameters(*DTYPES)
    def test_every_kind_of_sum(self, dtype):
        x, bins = hard_rows(dtype), np.array([0, 0, 0, 1, 0, 1, 1, 2])

        def sums(x):
            pooled = lax.reduce_window(x, x.dtype.type(0), lax.add, (1, 3), (1, 1), "VALID")
            return (
                x.sum(1),
                x.cumsum(1),
                x[:, :3].at[:, bins].add(x),
                pooled,
                x @ jnp.ones(8, x.dtype),
            )

        exact = rational(x)
        binned = exact[:, :3] + exact @ (bins[:, None] == np.arange(3)).astype(int)
        pooled = exact[:, :-2] + exact[:, 1:-1] + exact[:, 2:]
        wanted = exact.sum(1), exact.cumsum(1), binned, pooled, exact.sum(1)
        assert_same_bits(ops.reproducible(sums)(x), [rounded(each, dtype) for each in wanted])

    def test_infinities_and_nan(self):
        rows = np.float32(
            [[np.inf, 1, 2], [np.inf, -np.inf, 2], [np.nan, 1, 2], [1, 2, 3], [-np.inf] * 3]
        )
        x = np.tile(np.pad(rows, ((0, 0), (0, 61))), (8, 1))
        wanted = np.tile(np.float32([np.inf, np.nan, np.nan, 6, -np.inf]), 8)
        total, product = ops.reproducible(lambda x: (x.sum(1), x @ jnp.ones((64, 9))))(x)
        assert_same_bits([total, product], [wanted, np.tile(wanted[:, None], 9)])

    @parameterized.parameters(*DTYPES)
    def test_matrix_products_by_every_route(self, dtype):
        product = ops.reproducible(jnp.matmul)
        hard = np.pad(hard_rows(dtype), ((0, 14), (0, 12)))
        a, b = normal(64, 20, dtype=dtype), normal(20, 64, dtype=dtype, seed=1)
        few_a, few_b = a.copy(), b.copy()
        few_a[:5], few_b[:, 7] = hard[:5], 1
        for left, right in [
            (few_a, few_b),  # A few elements fail the interval test.
            (hard, np.ones_like(b)),  # Many do.
            (np.round(a * 2), np.round(b * 2)),
            (
                scattered(64, 20, dtype=dtype, share=0.6),
                scattered(20, 64, dtype=dtype, seed=1, share=0.6),
            ),
        ]:
            assert_same_bits(product(left, right), rounded(rational(left) @ rational(right), dtype))

    def test_tiles_that_overlap_along_any_axis(self):
        """The second operand is read through a transpose, and one element is in doubt."""
        for batch, rows, columns in (1, 3, 101), (1, 101, 3), (11, 6, 5):
            a, b = normal(batch, rows, 12), normal(batch, columns, 12, seed=1)
            a[-1, -1, :8], a[-1, -1, 8:], b[-1, -1] = hard_rows("float32")[2], 0, 1
            with absltest.mock.patch.multiple(dots, _TILE=400, _NARROWEST=2, _SMALL=0):
                got = ops.reproducible(lambda a, b: a @ b.mT)(a, b)
            assert_same_bits(got, rounded(rational(a) @ rational(b).swapaxes(1, 2), "float32"))

    def test_long_sums_whose_float64_total_misleads(self):
        """Lengths that are cut into runs, padded, or neither, with hard terms far apart."""
        hard = hard_rows("float32")
        for length in 19, 2053, 3000:
            x = np.zeros((len(hard), length), np.float32)
            x[:, np.linspace(0, length - 1, 8).astype(int)] = hard
            got = ops.reproducible(lambda x, y: (x.sum(1), y.sum(0)))(x, x.T)
            assert_same_bits(got, [rounded(rational(hard).sum(1), "float32")] * 2)

    def test_subnormal_terms_and_factors_are_zero_even_as_constants(self):
        x, huge = np.float32([1e-38] * 4), np.float32([1e30] * 4)
        got = jax.jit(ops.reproducible(lambda: (jnp.sum(x), jnp.dot(x, huge))))()
        assert_same_bits(got, [np.float32(0)] * 2)

    def test_a_product_stores_no_wide_copy_of_a_large_operand(self):
        types = [jax.ShapeDtypeStruct(shape, "f4") for shape in ((8, 1024), (16384, 1024))]
        lowered = jax.jit(ops.reproducible(lambda a, b: a @ b.T)).lower(*types)
        self.assertLess(lowered.compile().memory_analysis().temp_size_in_bytes, 2**24)

    def test_a_product_with_batch_and_several_summed_axes(self):
        a, b = normal(4, 30, 3, 5), normal(5, 3, 40, 4, seed=1)
        a[:, 2, 1], b[:, 1, 5] = 0, 1
        a[:3, 2, 1, 0] = 1, 2.0**-24, 2.0**-90
        got = ops.reproducible(functools.partial(jnp.einsum, "kmbl,lbnk->bmn"))(a, b)
        rows, columns = rational(a).transpose(2, 1, 0, 3), rational(b).transpose(1, 3, 0, 2)
        wanted = [x.reshape(30, 20) @ y.reshape(20, 40) for x, y in zip(rows, columns, strict=True)]
        assert_same_bits(got, rounded(np.array(wanted), "float32"))

    def test_a_convolution(self):
        x, taps = scattered(40, share=0.3), scattered(5, seed=1, share=0.3)
        wanted = [rational(x[i : i + 5]) @ rational(taps[::-1]) for i in range(36)]
        got = ops.reproducible(lambda x, taps: jnp.convolve(x, taps, "valid"))(x, taps)
        assert_same_bits(got, rounded(np.array(wanted), "float32"))

    def test_a_narrow_total_is_rounded_once_whatever_else_reads_it(self):
        def sums(x):
            wide = x.astype("f4").sum()
            return x.sum(where=x > 0), lax.stop_gradient(wide).astype(x.dtype), wide

        x = jnp.bfloat16([1, 2.0**-8, 2.0**-40])
        self.assertEqual(ops.reproducible(sums)(x), (1 + 2.0**-7, 1 + 2.0**-7, 1 + 2.0**-8))

    def test_narrow_totals_keep_their_places_on_the_way_to_the_cast(self):
        def sums(a, b, grid):
            pair = lax.optimization_barrier((a.astype("f4").sum(), b.astype("f4").sum()))
            total = grid.astype("f4").sum(2)
            moved = (
                lax.reshape(total, (2, 2), (1, 0)),
                lax.broadcast_in_dim(total, (3, 2, 2), (1, 2)),
            )
            return [y.astype(jnp.bfloat16) for y in (*pair, *moved, total.T)]

        grid = jnp.bfloat16([[[1, 2.0**-8, 2.0**-40], [2, 0, 0]], [[3, 0, 0], [4, 0, 0]]])
        total = np.array([[1 + 2.0**-7, 2], [3, 4]])
        got = ops.reproducible(sums)(jnp.ones(3, "bfloat16"), jnp.ones(100, "bfloat16"), grid)
        wanted = 3, 100, total.T, np.stack([total] * 3), total.T
        assert_same_bits(got, [np.asarray(y, jnp.bfloat16) for y in wanted])

    def test_a_product_with_integers(self):
        mask, x = np.int8([[1, 1, 1]]), np.float32([[1e30], [1], [-1e30]])
        with jax.numpy_dtype_promotion("standard"):
            self.assertEqual(ops.reproducible(jnp.matmul)(mask, x), 1)

    def test_nothing_to_sum(self):
        got = ops.reproducible(lambda x: (x.sum(0), x.T @ x, x @ x.T))(np.zeros((0, 2), "f4"))
        assert_same_bits(got, [np.zeros(shape, "f4") for shape in [2, (2, 2), (0, 0)]])

    def test_a_sum_of_a_large_constant_is_not_left_to_xlas_interpreter(self):
        table = np.ones((1001, 503), np.float32)
        fn = ops.reproducible(lambda x: x + jnp.sum(table, 1))
        text = support.compile_program(fn, support.shaped(1001)).as_text()
        self.assertRegex(text, r"= \(f64\[1001,.*\) reduce\(")


class StepTest(parameterized.TestCase):
    @parameterized.parameters(*DTYPES)
    def test_arithmetic_is_rounded_as_written(self, dtype):
        def steps(m, a, b, c):
            three, tenth = a.dtype.type(3), a.dtype.type(0.1)
            yield from (a * b + c, a / three, (a + three) - three, a * tenth * three, a / (b / c))
            yield from (
                a.dtype.type(1) / m.sqrt(abs(a)),
                a * a * a,
                a * a.dtype.type(-0.0) + c.dtype.type(0),
            )

        a, b, c = (normal(500, dtype=dtype, seed=seed) for seed in range(3))
        fn = ops.reproducible(lambda *xs: list(steps(jnp, *xs)))
        with np.errstate(over="ignore"):
            wanted = list(steps(np, a, b, c))
        assert_same_bits(fn(a, b, c), wanted)
        assert_same_bits(jax.jit(lambda: fn(a[:9], b[:9], c[:9]))(), [y[:9] for y in wanted])

    def test_casts_round_once(self):
        def casts(x, n):
            return x.astype("bfloat16").astype("f4"), n.astype("bfloat16")

        x, n = normal(50), np.int32([2**24 + 2**16 + 1])
        wanted = x.astype(jnp.bfloat16).astype("f4"), rounded(rational(n), "bfloat16")
        assert_same_bits(ops.reproducible(casts)(x, n), wanted)

    def test_subnormals_and_nan_follow_one_rule_even_as_constants(self):
        tiny, below_one = np.float32(2.0**-126), np.nextafter(np.float32(1), 0)
        x = np.float32([1e-40, -1e-40, tiny, -tiny, np.inf])
        fn = ops.reproducible(lambda x: (x * 2**30, x * below_one, x > 0, x - x))
        wanted = [
            np.float32([0, -0.0, 2.0**-96, -(2.0**-96), np.inf]),
            np.float32([0, -0.0, 0, -0.0, np.inf]),
            np.array([False, False, True, False, True]),
            np.float32([0, 0, 0, 0, np.nan]),
        ]
        assert_same_bits([fn(x), jax.jit(lambda: fn(x))()], [wanted, wanted])

    @parameterized.parameters("float32", "bfloat16")
    def test_every_operator_typed_or_not(self, dtype):
        """Within its bound, and the same with no optimisation, and so with nothing fused."""
        names = [
            name for name in support.OPERATORS if dtype == "float32" or name in programs.STANDING_IN
        ]

        def fn(operands):
            typed = {name: support.first(support.operator(name)(*operands[name])) for name in names}
            plain = {n: programs.primitive_function(n)(*operands[n]) for n in programs.STANDING_IN}
            return typed, plain

        operands = {name: programs.operands(name, jnp.dtype(dtype)) for name in names}
        typed, plain = ops.reproducible(fn)(operands)
        assert_same_bits(plain, {name: typed[name] for name in plain})
        assert_same_bits(programs.run(ops.reproducible(fn), operands)[0], typed)
        for name, y in typed.items():
            exact = programs.exact(name, *operands[name])
            np.testing.assert_allclose(
                np.float64(y), exact, float(jnp.finfo(dtype).eps), err_msg=name
            )

    def test_the_bits_of_every_kernel(self):
        """Values and slopes. Users commit these bits, so a digest here never changes."""
        found = {}
        for name in support.OPERATORS:
            data = np.frombuffer(hashlib.shake_128(name.encode()).digest(2**15), "<u4")
            # Half are any floats at all, and half are between 2^-9 and 2^7 in size.
            data = np.append(data[::2], (data[1::2] & 0x87FFFFFF) + (118 << 23)).view("f4")
            operands = [data, data[::-1][np.arange(len(data)) - 2**12]][
                : support.OPERATORS[name].arity
            ]
            orders = [lambda *xs, name=name: support.first(support.operator(name)(*xs))]
            orders += [jax.grad(orders[0], i) for i in range(len(operands))]
            fn = ops.reproducible(lambda *xs, fns=orders: [jax.vmap(f)(*xs) for f in fns])
            found[name] = hashlib.sha256(np.array(programs.run(fn, *operands))).hexdigest()[:12]
        self.assertEqual(found, json.loads(DIGESTS.read_text()))

    def test_the_order_of_a_nan_does_not_depend_on_who_made_it(self):
        fn, x = ops.reproducible(lambda a: lax.top_k(a / a, 1)[1]), np.float32([0, 1, 2])
        assert_same_bits(fn(x), jax.jit(lambda: fn(x))())

    def test_a_long_integer_is_rounded_once(self):
        with jax.enable_x64(True):
            got = ops.reproducible(lambda n: n.astype("f4"))(np.array(2**60 + 2**36 + 1))
        self.assertEqual(float(got), 2**60 + 2**37)

    def test_a_remainder_is_flushed(self):
        tiny = np.float32([2.0**-126])
        assert_same_bits(ops.reproducible(lax.rem)(tiny * 1.5, tiny), np.float32([0]))

    def test_a_function_that_jax_makes_of_a_polynomial(self):
        x = np.float32([1e-3, 0.03, 0.3])
        np.testing.assert_allclose(ops.reproducible(jnp.sinc)(x), np.sinc(np.float64(x)), 3e-7)

    def test_the_last_of_two_updates_wins(self):
        got = ops.reproducible(lambda x: x.at[jnp.array([1, 0, 1])].set(x + 10))(
            np.float32([1, 2, 3])
        )
        np.testing.assert_array_equal(got, [12, 13, 3])


class DeviceChoiceTest(absltest.TestCase):
    """Where JAX leaves a choice to the device, the program that a GPU gets leaves none."""

    def test_the_cpus_branch_is_taken_everywhere(self):
        fn = ops.reproducible(
            lambda n: lax.platform_dependent(n, cpu=lambda n: n + 7, default=lambda n: n * 9)
        )
        self.assertEqual(fn(np.array(2, np.int32)), 9)
        self.assertNotIn("multiply", support.exported_text(fn, "cuda", np.array(2, np.int32)))
        with self.assertRaisesRegex(ValueError, "platform_dependent` at test_reproducible.py"):
            ops.reproducible(lambda x: lax.platform_dependent(x, cuda=abs))(X)

    def test_an_empty_array_holds_zeros(self):
        fn = ops.reproducible(lambda x: (lax.empty((3,), "f4"), lax.empty((3,), "i4"), x))
        self.assertNotIn("custom_call", support.exported_text(fn, "cuda", X))
        assert_same_bits(fn(X)[:2], [np.zeros(3, "f4"), np.zeros(3, "i4")])

    @absltest.skipUnless("is_stable" in inspect.signature(lax.top_k).parameters, "it always is")
    def test_top_k_is_stable(self):
        for x in X, X.astype("i4"):
            fn = ops.reproducible(lambda x: lax.top_k(x, 2, is_stable=False))
            self.assertNotIn("is_stable = false", jax.jit(fn).lower(x).as_text())

    def test_an_exported_function_of_integers_is_refused(self):
        n = np.arange(3, dtype=np.int32)
        exported = jax.export.export(jax.jit(lambda n: jnp.sin(n.astype("f4")).argmax()))(n)
        with self.assertRaisesRegex(ValueError, "call_exported"):
            ops.reproducible(exported.call)(n)

    def test_a_trace_digest_tells_the_two_layouts_of_random_bits_apart(self):
        def digest(setting):
            with jax.threefry_partitionable(setting):
                fn = ops.reproducible(lambda key: jax.random.bits(key, (4,)))
                return fn.trace_digest(jax.random.key(0))

        self.assertNotEqual(digest(True), digest(False))


def loss(w, x):
    def layer(h, _):
        return jax.nn.gelu(h @ w + w[:1]), None

    hidden = lax.scan(jax.checkpoint(layer), x, length=2)[0]
    return jax.nn.log_softmax(hidden)[:, 0].mean()


W, X = normal(16, 16) / 4, normal(8, 16, seed=1)


class CompositionTest(parameterized.TestCase):
    def test_the_gradient_inside_or_outside(self):
        inside = ops.reproducible(jax.value_and_grad(loss))(W, X)
        assert_same_bits(jax.value_and_grad(ops.reproducible(loss))(W, X), inside)
        programs.assert_close(inside, jax.value_and_grad(loss)(W, X))

    def test_batch_size_and_padding(self):
        def fn(x):
            return jnp.tanh(x @ W).sum(-1)

        rows, wrapped = normal(100, 16), ops.reproducible(fn)
        whole = wrapped(rows)
        assert_same_bits([jax.vmap(wrapped)(rows), wrapped(rows[7])], [whole, whole[7]])
        with jax.disable_jit():
            assert_same_bits(wrapped(rows[7]), whole[7])

    def test_the_sum_that_vmap_adds_to_a_gradient_is_exact_too(self):
        x = hard_rows("float32")[2]
        scaled = jax.vmap(ops.reproducible(jnp.multiply), (None, 0))
        (slope,) = jax.vjp(lambda w: scaled(w, x), np.float32(1))[1](np.ones_like(x))
        assert_same_bits(slope, rounded(rational(x).sum(), "float32"))

    def test_stabilize_own_rules_and_second_derivatives(self):
        @jax.custom_vjp
        def doubled_slope(x):
            return x

        doubled_slope.defvjp(lambda x: (x, None), lambda _, t: (2 * t,))
        stable = ops.stabilize(lambda x: jnp.log(1 + jnp.exp(x)).sum())
        self.assertEqual(jax.grad(ops.reproducible(lambda x: stable(doubled_slope(x))))(200.0), 2)
        self.assertEqual(jax.hessian(ops.reproducible(stable))(0.0), 0.25)

    def test_stabilize_may_stand_outside(self):
        def fn(x):
            return jnp.log(1 + jnp.exp(x)).sum()

        x = np.float32([100, -20, 0.3])
        orders = ops.stabilize(ops.reproducible(fn)), ops.reproducible(ops.stabilize(fn))
        outside, inside = (jax.value_and_grad(each)(x) for each in orders)
        assert_same_bits(outside, inside)
        programs.assert_close(outside[0], np.logaddexp(0, x).sum())

    def test_the_slope_of_max_pooling(self):
        def pooled(x):
            return lax.reduce_window(x, -np.inf, lax.max, (3,), (1,), "VALID")

        x, cotangent = np.float32([0, 0, 5, 0, 0]), np.float32([1, 2.0**-24, 2.0**-80])
        (slope,) = jax.vjp(ops.reproducible(pooled), x)[1](cotangent)
        assert_same_bits(slope, np.float32([0, 0, 1 + 2.0**-23, 0, 0]))

    @parameterized.parameters(AxisType.Auto, AxisType.Explicit)
    def test_a_sharded_summed_axis(self, axis_type):
        def fn(x, **options):
            return x.sum(0), jnp.einsum("km,kn->mn", x, x, **options)

        mesh, x = jax.make_mesh((4,), ("i",), axis_types=(axis_type,)), normal(64, 24)
        wanted = [rounded(y, "float32") for y in (rational(x).sum(0), rational(x).T @ rational(x))]
        options = {"out_sharding": P()} if axis_type == AxisType.Explicit else {}
        with jax.set_mesh(mesh):
            spread = jax.device_put(x, NamedSharding(mesh, P("i")))
            assert_same_bits(ops.reproducible(functools.partial(fn, **options))(spread), wanted)

    def test_shard_map_inside_or_outside(self):
        def fn(x, w):
            return lax.psum(x, "i"), jnp.tile(x, (40, 1)) @ w

        mesh, x, w = jax.make_mesh((8,), ("i",)), hard_rows("float32").T[:, :20], normal(20, 30)
        mapped = functools.partial(jax.shard_map, in_specs=(P("i"), P()), out_specs=(P(), P("i")))
        wanted = rational(x).sum(0)[None], np.repeat(rational(x) @ rational(w), 40, 0)
        with jax.set_mesh(mesh):
            for wrapped in ops.reproducible(mapped(fn)), jax.jit(mapped(ops.reproducible(fn))):
                got = wrapped(jax.device_put(x, P("i")), w)
                assert_same_bits(got, [rounded(y, "float32") for y in wanted])

    def test_it_lowers_for_a_gpu_with_every_product_in_float64(self):
        def fn(w, x):
            return jax.grad(loss)(w, x).cumsum(0), jnp.convolve(x[0], w[0])

        text = support.exported_text(ops.reproducible(fn), "cuda", W, normal(80, 16))
        products = re.findall(r"stablehlo\.(?:dot_general|convolution).*-> tensor<.*(f\d+)>", text)
        self.assertEqual(set(products), {"f64"})

    def test_a_flax_model_keeps_its_state(self):
        nnx = libraries.imported("flax.nnx")
        norm = nnx.BatchNorm(16, momentum=0.5, rngs=nnx.Rngs(0))
        with jax.numpy_rank_promotion("allow"):
            ops.reproducible(lambda norm, x: norm(x))(norm, X)
        programs.assert_close(norm.mean[...], X.mean(0) / 2)


# JAX's primitives that need no kind. Each is exact on integers, and is refused if it holds floats.
WITHOUT_A_KIND = """accum_grad_in_ref addupdate after_all all_gather_done all_gather_reduced
    all_gather_reduced_start all_gather_start all_to_all_done all_to_all_start approx_top_k
    axis_index box_get box_set broadcast_to call_hi_primitive call_hi_primitive_linearized check
    cholesky_update composite core_map create_linear create_token cudnn_fusion custom_jvp_call_jaxpr
    custom_partitioning custom_vmap_call dce_sink dim_as_value dimension_size dot_general_ext
    dot_product_attention_bwd dot_product_attention_bwd_wrapper dot_product_attention_fp8_bwd
    dot_product_attention_fp8_bwd_wrapper dot_product_attention_fp8_fwd
    dot_product_attention_fp8_fwd_wrapper dot_product_attention_fwd
    dot_product_attention_fwd_wrapper dynamic_update_slice_async_done
    dynamic_update_slice_async_start eig eigh empty_ref free_ref freeze from_edtype geqp3 geqrf get
    hessenberg householder_product inspect_sharding iota_2x32_shape layout_constraint linear_call
    log_extend log_read lu_pivots_to_permutation mulhi new_box new_log new_ref ormqr pbroadcast_done
    pbroadcast_dynamic pbroadcast_start philox2x32 philox4x32 pin platform_index pmax_scatter
    pmin_scatter ppermute_done ppermute_start precv preduced psend psum_done psum_invariant_start
    psum_start pxor ragged_all_to_all random_bits random_clone random_fold_in random_gamma
    random_gamma_grad random_poisson random_seed random_split random_unwrap random_wrap raw_bits
    reduce_scatter_done reduce_scatter_start reduced_vary_cast reduced_vary_cast_p relayout
    remat_opt run_state scaled_dot scaled_matmul scaled_matmul_wrapper schur select_and_gather_add
    select_and_scatter shape_assertion svd swap symmetric_product threefry2x32 threefry4x32 tie
    to_edtype tridiagonal unpin unreachable unreduced_pmax unreduced_pmin unreduced_psum
    unreduced_psum_start unreduced_reduce_scatter unreduced_reduce_scatter_start vary_unreduced_cast
    vary_unreduced_cast_p with_memory_space_constraint xla_metadata_call xla_metadata_value
    zeros_like"""


def spectrum(x):
    return jnp.sqrt(jnp.linalg.eigvalsh(jnp.diag(x)).astype("c8")).real


class RefusalTest(parameterized.TestCase):
    def test_what_cannot_be_fixed_is_named_with_its_line(self):
        line = inspect.getsourcelines(spectrum)[1] + 1
        with self.assertRaisesRegex(
            ValueError, rf"(?s)`eigh` at \S*reproducible.py:{line}.*'complex64'"
        ):
            ops.reproducible(lambda x: lax.map(spectrum, x))(X)
        allowed = ops.reproducible(spectrum, allow=["eigh", "complex64"])
        programs.assert_close(allowed(X[0]), spectrum(X[0]))

    @parameterized.parameters(
        (lambda x: jnp.linalg.qr(x), "`qr` at test_reproducible.py"),
        (lambda x: jnp.linalg.inv(x[:, :8].astype("c8")), "`lu` at test_reproducible.py"),
        (lambda x: x.astype("float8_e4m3fn"), "float8_e4m3fn"),
        (lambda x: x.at[jnp.array([0, 2])].apply(jnp.tanh), "scatter"),
        (lambda x: lax.dot(x, x.T, preferred_element_type=np.int32), "dot_general"),
        (lambda x: x * jax.random.normal(jax.random.key(0, impl="rbg")), "rbg"),
        (lambda x: lax.approx_max_k(x, 2), "approx_top_k"),
        (lambda x: jax.pure_callback(np.sign, x, x), "pure_callback"),
        (lambda x: (x.astype("f8") + 1).astype("f4"), "`add` with float64"),
    )
    def test_nothing_passes_silently(self, fn, name):
        with jax.enable_x64("float64" in name), self.assertRaisesRegex(ValueError, name):
            ops.reproducible(fn)(X)

    def test_every_primitive_of_jax_has_been_sorted(self):
        """A new one that holds floats is refused. This fails until someone has looked at it."""
        script = (
            "import gc, jax.extend.core, jax.scipy.special\n"
            "print(*(x.name for x in gc.get_objects() if isinstance(x, jax.extend.core.Primitive)))"
        )
        names = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
        self.assertGreater(len(names), 250)
        sorted_ = {*kinds.TABLE, *decompositions.REAL, *WITHOUT_A_KIND.split()}
        self.assertEmpty(names - sorted_)

    def test_bad_names(self):
        with self.assertRaisesRegex(TypeError, "allow takes names"):
            ops.reproducible(spectrum, allow=[jnp.fft.rfft])

    def test_a_trace_digest_follows_the_operations_and_not_their_spelling(self):
        def digest(fn):
            return ops.reproducible(fn).trace_digest(X)

        self.assertEqual(
            digest(lambda x: x * 3 + 1), digest(lambda x: 1.0 + jax.jit(lambda y: 3.0 * y)(x))
        )
        others = [lambda x: x * 3 + 1, lambda x: x * 3 + 2, lambda x: (x + 1) * 3, jnp.sin, jnp.cos]
        others += [
            lambda x: lax.map(jnp.sin, x),
            lambda x: lax.map(jnp.cos, x),
            lambda x: x @ W,
            lambda x: x @ W.T,
        ]
        self.assertLen(set(map(digest, others)), len(others))


if __name__ == "__main__":
    absltest.main()
