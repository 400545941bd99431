"""Federated averaging in plain JAX: a whole cohort of clients trains in one `vmap`."""

import jax
import jax.numpy as jnp
import network
from fashion import datasets

import pixfeed as pf


def local_training(params: network.Params, batches: dict) -> network.Params:
    def step(params: network.Params, batch: dict) -> tuple[network.Params, None]:
        gradients = jax.grad(network.loss)(params, batch)
        return jax.tree.map(lambda value, gradient: value - 0.1 * gradient, params, gradients), None

    return jax.lax.scan(step, params, batches, unroll=True)[0]


@jax.jit
def one_round(params: network.Params, cohort: dict) -> network.Params:
    trained = jax.vmap(local_training, (None, 0))(params, cohort)
    rows = cohort["mask"].sum(axis=(1, 2))
    return jax.tree.map(lambda values: jnp.average(values, 0, rows), trained)


train, test, epochs = datasets()
clients = pf.federated.partition(train, "dirichlet", clients=100, alpha=1)
params = network.initial()
for number in range(60 * epochs):
    params = one_round(params, clients.sample(4, round=number).cohort(20, round=number, steps=5))
network.report(params, test)
