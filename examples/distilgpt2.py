"""A prompt's logits alone, in a batch, and token by token: python -m examples.distilgpt2.

It downloads the published weights, about 350 MB, and needs the `examples` extra.
"""

import hashlib

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
import tokenizers

import jax_ascend_ops as ops

MODEL = "distilbert/distilgpt2"
PROMPT = "The same program should give the same answer on every"
LAYERS, HEADS, WIDTH, CONTEXT = 6, 12, 768, 16


def load():
    """The tokenizer, and the weights, with those of the layers stacked."""
    files = [
        huggingface_hub.hf_hub_download(MODEL, name)
        for name in ("tokenizer.json", "model.safetensors")
    ]
    stored = {
        k.removeprefix("transformer."): v for k, v in safetensors.numpy.load_file(files[1]).items()
    }
    names = [
        k.removeprefix("h.0.") for k in stored if k.startswith("h.0.") and k != "h.0.attn.bias"
    ]
    weights = {k: v for k, v in stored.items() if not k.startswith("h.")}
    weights["layers"] = {n: np.stack([stored[f"h.{i}.{n}"] for i in range(LAYERS)]) for n in names}
    return tokenizers.Tokenizer.from_file(files[0]).compile(), jax.device_put(weights)


def normalized(x, weights, name):
    return (
        jax.nn.standardize(x, algorithm="stable") * weights[f"{name}.weight"]
        + weights[f"{name}.bias"]
    )


def dense(x, weights, name):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def forward(weights, tokens, cache, start):
    """The logits for tokens from position `start` on, and the new cache of keys and values."""
    batch, length = tokens.shape
    positions = start + jnp.arange(length)

    def layer(x, state):
        own, cached = state
        heads = dense(normalized(x, own, "ln_1"), own, "attn.c_attn").reshape(
            batch, length, 3, HEADS, -1
        )
        cached = jax.lax.dynamic_update_slice_in_dim(cached, heads[:, :, 1:], start, 1)
        scores = jnp.einsum("bthe,buhe->bhtu", heads[:, :, 0], cached[:, :, 0]) / 8
        shares = jax.nn.softmax(
            jnp.where(jnp.arange(CONTEXT) <= positions[:, None], scores, -jnp.inf)
        )
        mixed = jnp.einsum("bhtu,buhe->bthe", shares, cached[:, :, 1]).reshape(x.shape)
        x += dense(mixed, own, "attn.c_proj")
        hidden = jax.nn.gelu(dense(normalized(x, own, "ln_2"), own, "mlp.c_fc"))
        return x + dense(hidden, own, "mlp.c_proj"), cached

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    x, cache = jax.lax.scan(layer, x, (weights["layers"], cache))
    return jnp.einsum("btd,vd->btv", normalized(x, weights, "ln_f"), weights["wte.weight"]), cache


def three_ways(model, weights, prompt):
    def empty(batch):
        return jnp.zeros((LAYERS, batch, CONTEXT, 2, HEADS, WIDTH // HEADS))

    yield "alone", model(weights, prompt[None], empty(1), np.array(0, np.int32))[0][0]

    padded = np.random.default_rng(0).integers(0, 50_000, (5, CONTEXT), np.int32)
    padded[2, : len(prompt)] = prompt
    yield (
        "in a padded batch",
        model(weights, padded, empty(5), np.array(0, np.int32))[0][2, : len(prompt)],
    )

    cache, rows = empty(1), []
    for i in range(len(prompt)):
        logits, cache = model(weights, prompt[None, i : i + 1], cache, np.array(i, np.int32))
        rows.append(logits[0, 0])
    yield "token by token", jnp.stack(rows)


def main():
    tokenizer, weights = load()
    prompt = np.array(tokenizer.encode(PROMPT).ids, np.int32)
    for title, fn in ("jax.jit", forward), ("ops.reproducible", ops.reproducible(forward)):
        model = jax.jit(fn)
        ways = {way: np.asarray(y) for way, y in three_ways(model, weights, prompt)}
        print(f"{title}: {PROMPT} [{tokenizer.decode([ways['alone'][-1].argmax()])} ]")
        for way, logits in ways.items():
            digest = hashlib.sha256(logits.tobytes()).hexdigest()[:16]
            print(
                f"  {way:18} {digest}  {np.mean(logits != ways['alone']):4.0%} of the logits differ"
            )


if __name__ == "__main__":
    main()
