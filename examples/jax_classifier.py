"""A small convolutional network in plain JAX."""

import jax
import network
from fashion import datasets

import pixfeed as pf


@jax.jit
def step(params: network.Params, speeds: network.Params, batch: dict, rate: float) -> tuple:
    gradients = jax.grad(network.loss)(params, batch)
    speeds = jax.tree.map(lambda speed, gradient: 0.9 * speed + gradient, speeds, gradients)
    return jax.tree.map(lambda value, speed: value - rate * speed, params, speeds), speeds


train, test, epochs = datasets()
loader = pf.Loader(train, 64, shuffle=True, remainder="drop", framework="jax")
params = network.initial()
speeds, total = jax.tree.map(jax.numpy.zeros_like, params), epochs * len(loader)
for number, batch in enumerate(loader.steps(total)):
    params, speeds = step(params, speeds, batch, 0.03 * (1 - number / total))
network.report(params, test)
