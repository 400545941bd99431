"""FedJAX's own federated averaging, on pixfeed's clients."""

import fedjax
import jax
import network
from fashion import datasets

import pixfeed as pf

jax.tree_map = jax.tree.map  # FedJAX 0.0.17 uses this name, which JAX has since removed

train, test, epochs = datasets()
data = pf.federated.FederatedData(pf.federated.partition(train, "dirichlet", clients=100, alpha=1))
algorithm = fedjax.algorithms.fed_avg.federated_averaging(
    lambda params, batch, key: jax.grad(network.loss)(params, batch),
    client_optimizer=fedjax.optimizers.sgd(0.05),
    server_optimizer=fedjax.optimizers.sgd(1.0, momentum=0.7),
    client_batch_hparams=fedjax.ShuffleRepeatBatchHParams(batch_size=20, seed=0),
)
sampler = fedjax.client_samplers.UniformGetClientSampler(data, num_clients=4, seed=0)
state = algorithm.init(network.initial())
for _ in range(30 * epochs):
    state, _ = algorithm.apply(state, sampler.sample())
network.report(state.params, test)
