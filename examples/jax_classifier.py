"""A small convolutional network in plain JAX."""

import jax
import network
from fashion import datasets

import pixfeed as pf


@jax.jit
def step(params: network.Params, velocities: network.Params, batch: dict, rate: float) -> tuple:
    gradients = jax.grad(network.loss)(params, batch)
    velocities = jax.tree.map(
        lambda velocity, gradient: 0.9 * velocity + gradient, velocities, gradients
    )
    return jax.tree.map(
        lambda value, velocity: value - rate * velocity, params, velocities
    ), velocities


train, test, epochs = datasets()
loader = pf.Loader(train, 64, shuffle=True, remainder="drop", framework="jax")
params = network.initial()
velocities = jax.tree.map(jax.numpy.zeros_like, params)
total = epochs * len(loader)
for number, batch in enumerate(loader.steps(total)):
    params, velocities = step(params, velocities, batch, 0.03 * (1 - number / total))
network.report(params, test)
