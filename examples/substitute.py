"""Puts our operators into Equinox and Optax: python -m examples.substitute."""

import equinox as eqx
import jax
import numpy as np
import optax

import jax_ascend_ops as ops

STEPS = 300
X = np.linspace(-3, 3, 64, dtype=np.float32)
OPTIMIZER = optax.adam(optax.cosine_decay_schedule(0.02, STEPS))


def start():
    key = jax.random.key(0, impl="rbg")
    model = eqx.nn.MLP("scalar", "scalar", 32, 1, activation=jax.nn.gelu, key=key)
    return model, OPTIMIZER.init(eqx.filter(model, eqx.is_array))


def loss(model):
    return optax.log_cosh(jax.vmap(model)(X), np.sin(X)).mean()


def step(model, state):
    value, slopes = eqx.filter_value_and_grad(loss)(model)
    updates, state = OPTIMIZER.update(slopes, state)
    return eqx.apply_updates(model, updates), state, value


def train(step, model, state):
    losses = []
    for _ in range(STEPS):
        model, state, value = step(model, state)
        losses.append(float(value))
    return losses


def main():
    model, state = start()
    print(ops.substitutions(step, model, state))
    losses = train(eqx.filter_jit(ops.substitute(step)), model, state)
    print(f"loss {losses[0]:.2e} at first, {losses[-1]:.2e} at last")
    return losses


if __name__ == "__main__":
    main()
