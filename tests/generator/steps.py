"""What programs are made of, as Python expressions.

In a step, `x`, `a` and `b` are arrays. A name in capitals is a setting, which a twin may change.
"""

from tests import programs, support


def _functions(arity):
    operators = (support.OPERATORS[name] for name in programs.STANDING_IN)
    return [f"lax.{each.stands_for.name}" for each in operators if each.arity == arity]


_PLAIN = "1 2 4 0.5 -1 3 0.3 -0.7 8.0 0.125"
_AWKWARD = "0.0 -0.0 1.001 256.0 1e-4 6e4 1e-30 2.0**64 np.pi np.inf"
SETTINGS = {
    "C": f"{_PLAIN} {_AWKWARD}".split(),
    "SCALE": _PLAIN.split(),
    "BINARY": ["4", "16", "2.0**-6", "2.0**50"],
    "ZERO": ["0.0", "-0.0"],
    "POWER": ["2", "2", "3", "8", "-1", "-2", "2.0", "0.5"],
    "AXIS": ["-1", "0", "-1", "0", "None"],
    "KEEP": ["True", "False"],
    "LENGTH": ["3", "1", "2", "4", "8", "9", "17", "100"],
    "DTYPE": ["f32", "f32", "bf16", "f16"],
    "SIDE": ["0", "1"],
    # The quickest to compile are the most common.
    "F": _functions(1) + ["lax.exp", "lax.log", "lax.sin", "lax.tanh"] * 6,
    "G": [*_functions(2), "jnp.maximum", "jnp.minimum", "jnp.copysign"],
    "REDUCE": ["jnp.sum", "jnp.sum", "jnp.sum", "jnp.max", "jnp.max", "jnp.min", "jnp.mean"],
    "MONOID": ["lax.add", "lax.max", "lambda u, v: u + v"],
}

SCALINGS = ["SCALE * x", "BINARY * x", "BINARY * x", "C * x", "x / C", "-x", *["x ** POWER"] * 2]
FUNCTIONS = [
    *["F(x)", "F(x)", "F(x * a + b)", "F(SCALE * x + a)", "F(x[..., None] - a[..., None, :])"],
    *["F(x[..., None] * a[..., None, :] + SCALE)"] * 2,
    "x * F(lax.broadcasted_iota(x.dtype, x.shape, SIDE))",
]
ELEMENTWISE = [
    *SCALINGS,
    *FUNCTIONS,
    *["x * a + C", "x + C", "C - x", "C / x", "x * x", "x * a", "abs(x)", "jnp.floor(x)"],
    *["G(x, C)", "G(C, x)", "G(ZERO, x)", "jnp.clip(x, C, C)"],
    "jnp.copysign(x, ZERO)",
    *["jnp.where(x > C, x, C)", "jnp.where(a > C, x, ZERO)", "x * (a < C)"],
    *["jnp.where(x > C, F(x), a)", "jnp.where(a > ZERO, F(x * a) / b, F(x))"],
    *["jnp.where(jnp.isfinite(F(x)), F(x), C)", "jnp.sqrt(x * x + a ** 2)"],
    "x * np.linspace(SCALE, SCALE, x.shape[-1]).astype(x.dtype)",
    "x + np.full(x.shape, C, x.dtype)",
    "x * F(jnp.full(x.shape, C))",
    "jnp.where(jax.random.bits(jax.random.key(LENGTH), x.shape, 'uint16') % 3 > 0, x, ZERO)",
]
MEETINGS = ["x / a", "a / x", "x / a", "a / x", "x * a", "x + a", "x - a", "G(x, a)"]
# These keep their operand's values, so a rewrite may be tempted to look through them.
PASSAGES = [
    *["lax.optimization_barrier((x, a))[0]"] * 2,
    "lax.optimization_barrier((a, x, b))[1]",
    "lax.reshape(x, x.shape, range(x.ndim)[::-1])",
    "lax.broadcast_in_dim(x, x.shape[::-1], range(x.ndim)[::-1])",
    *["x.T", "x[::-1]", "x.astype(DTYPE).astype(x.dtype)", "lax.stop_gradient(x)"],
]
MOVES = [
    *PASSAGES,
    *["x[SIDE]", "x[..., None]", "x.ravel()", "x.astype(DTYPE)", "x.astype(DTYPE)"],
    *["jnp.stack([x, a])", "jnp.concatenate([x, a], AXIS)"],
    *["jnp.broadcast_to(x, (LENGTH, *x.shape))"] * 2,
]
# This is how programs in 16 bits keep their sums accurate.
WIDE_SUMS = [
    "jnp.sum(x.astype(f32), AXIS, keepdims=KEEP).astype(x.dtype)",
    "jnp.sum(jnp.stack([x, a]).astype(f32), 0).astype(x.dtype)",
]
# JAX may apply an initial value that is no identity several times, or never, along a longer axis
# and under a derivative.
_SHORT_AND_FIXED = "lax.stop_gradient(x[(slice(32),) * x.ndim])"
AXIS_REDUCTIONS = ["REDUCE(x, AXIS, keepdims=KEEP)"]
REDUCTIONS = [
    *AXIS_REDUCTIONS * 3,
    *WIDE_SUMS,
    *["REDUCE(jnp.broadcast_to(x, (LENGTH, *x.shape)), 0)"] * 4,
    "x - REDUCE(x, AXIS, keepdims=True)",
    "jnp.sum(x, AXIS, where=a > C)",
    f"lax.reduce({_SHORT_AND_FIXED}, np.array(C, x.dtype), MONOID, (SIDE,))",
    f"lax.reduce({_SHORT_AND_FIXED}, np.array(SCALE, x.dtype), MONOID, range(x.ndim))",
    "lax.reduce(x, np.array(0, x.dtype), lambda u, v: u + v, (SIDE,))",
    "jnp.argmax(x, AXIS).astype(x.dtype)",
    "jnp.argmin(x * a, AXIS).astype(x.dtype)",
    "jnp.cumsum(x, AXIS)",
    "jnp.sqrt(REDUCE(x * x, AXIS, keepdims=KEEP))",
    "(jnp.linalg.norm(x, axis=AXIS) * SCALE) ** POWER",
    "jnp.std(x, AXIS)",
    "jnp.mean(x * x, AXIS) - jnp.mean(x, AXIS) ** 2",
    "jnp.where(jnp.max(a, -1, keepdims=True) > C, F(x) / F(x).sum(-1, keepdims=True), ZERO)",
    "jnp.where(a[..., :1] > C, F(x @ b.T), ZERO)",
    "x[np.arange(LENGTH) % len(x)]",
    "x.at[np.zeros(len(x), int)].add(a)",
    "x @ a.T",
]
# `reproducible` has a fixed algorithm for each of these.
DECOMPOSED = [
    *["jnp.prod(x, AXIS, keepdims=KEEP)", "jnp.cumprod(x, AXIS)", "lax.cumlogsumexp(x, SIDE)"],
    "abs(jnp.fft.fft(x.astype(f32), LENGTH, SIDE))",
    "jnp.fft.irfft(jnp.fft.rfft(x.astype(f32)) * jnp.fft.rfft(a.astype(f32)), x.shape[-1])",
    "((x.astype(f32) + 1j * a) ** 3 / (b.astype(f32) + 1j * x)).imag",
    "(jnp.exp(a.astype(f32) + 1j * x) @ (x.astype(f32) + 1j * b).conj().T).sum(SIDE).real",
    "jnp.linalg.cholesky(x @ x.T + jnp.eye(len(x)) * LENGTH)",
    "jnp.linalg.solve(jnp.tanh(x @ a.T) + jnp.eye(len(x)) * len(x), x)",
    "lax.conv(x.T[None], a[:2, :, None], (1 + SIDE,), 'SAME')[0]",
    "lax.conv(x[None, None], a[None, None, :2, :3], (1, 1 + SIDE), 'SAME')[0, 0]",
    "jax.scipy.special.polygamma(1 + SIDE, abs(x))",
    "x % a",
]
# These make a large array, and the next a small one of it, so that a stretch can run in blocks.
EXPANSIONS = [*["x @ a.T", "F(x @ a.T * SCALE)", "x.T @ a"] * 2, "x[..., None] * a[..., None, :]"]
ROW_STEPS = [
    *["jax.nn.softmax(x, AXIS)", "x - REDUCE(x, AXIS, keepdims=True)", "F(x)", "x * x.T"],
    *["x[..., ::-1]", "x[..., 1:]", "jnp.sort(x, SIDE)", "jnp.cumsum(x, SIDE)", "x.T"],
    *["jnp.pad(x, [(0, SIDE), (1, 0)])", "jnp.split(x, [1], SIDE)[1]", "x.astype(DTYPE)"],
]
CONTRACTIONS = [
    *AXIS_REDUCTIONS * 3,
    *["x @ x[0]", "x @ a", "a @ x", "a.T @ x", "x[..., 0]", "lax.top_k(x, 2)[0]"],
    "jnp.take_along_axis(x, np.arange(len(x))[:, None] % 3, 1)",
    "x[np.arange(len(x)), np.arange(len(x)) % 3]",
    "x.at[np.array([-1, LENGTH]), SIDE].get(mode='fill', fill_value=2)",
    "jnp.argmax(x, AXIS).astype(x.dtype)",
]
# Chains of these are formulas of one argument, which in 16 bits may become tables.
UNARY = [
    *["F(x)", "F(SCALE * x)", "x * F(x)", "x + F(x) ** 2", "F(x) / x", "G(x, C)", "x * C + SCALE"],
    *[
        "jnp.where(x > C, F(x), x)",
        "jnp.where(x > ZERO, jnp.sqrt(x), C)",
        "jnp.sign(x) * F(abs(x))",
    ],
    *["F(x.astype(f32)).astype(x.dtype)", "x + C - C", "jax.nn.elu(x)", "jax.nn.relu(x)"],
    *[
        "x[::-1]",
        "x.T",
        "jnp.where(F(x) == C, x, F(x))",
        "jnp.nan_to_num(F(x), posinf=1, neginf=1)",
    ],
]
# `body` is a function of one array, which may close over others.
NESTINGS = [
    "jax.jit(body)(x)",
    "jax.checkpoint(body)(x)",
    "with_rule(body)(x)",
    "jax.vmap(body)(x)",
    "lax.map(body, jnp.stack([x, a]))[SIDE]",
    "lax.scan(lambda u, _: (body(u), u), x, length=2)[SIDE]",
    "lax.while_loop(lambda u: u[0] < 2, lambda u: (u[0] + 1, body(u[1])), (0, x))[1]",
    "lax.cond(a.ravel()[0] > 0, body, lambda u: -body(u), x)",
    "jax.grad(lambda u: body(u).sum())(x)",
]

# A printed program has the definitions of those of these names that it uses.
HELPERS = {
    "grad": """def grad(f):
    return lambda *xs: jax.grad(lambda xs: sum(y.sum().astype(f32) for y in f(*xs)))(xs)""",
    "jvp": """def jvp(f):
    return lambda *xs: jax.jvp(f, xs, tuple(map(jnp.ones_like, xs)))[1]""",
    "vmap": """def vmap(f):
    return lambda *xs: jax.vmap(f)(*(jnp.stack([x, -x]) for x in xs))""",
    "with_rule": """def with_rule(f):
    def call(x):
        closed = jax.make_jaxpr(f)(x)
        def g(x, consts):
            return jax.core.eval_jaxpr(closed.jaxpr, consts, x)[0]
        h = jax.custom_jvp(g)
        h.defjvp(lambda xs, ts: jax.jvp(g, xs, ts))
        return h(x, closed.consts)
    return call""",
}
