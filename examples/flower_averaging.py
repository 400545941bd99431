"""Federated averaging under Flower's simulation engine, with PyTorch and pixfeed's partitions.

It needs `pip install "flwr[simulation]" torch`.
"""

import os

os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")

import torch
from fashion import datasets
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from torch import nn

import pixfeed as pf

CLIENTS = 10
train, test, epochs = datasets()
clients = pf.federated.partition(train, "dirichlet", clients=CLIENTS, alpha=1)
client_app, server_app = ClientApp(), ServerApp()


def network(weights: ArrayRecord | None = None) -> nn.Module:
    layers = nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU(),
        nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, 10),
    )  # fmt: skip
    if weights is not None:
        layers.load_state_dict(weights.to_torch_state_dict())
    return layers


def batches(ds: pf.Dataset, size: int, **options) -> pf.Loader:
    channels_first = ds.map(pf.transforms.ChannelsFirst())
    return pf.Loader(channels_first, size, framework="torch", as_tuple=True, **options)


@client_app.train()
def train_one_client(message: Message, context: Context) -> Message:
    model = network(message.content["arrays"])
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.5)
    client_data = clients[int(context.node_config["partition-id"])]
    # Any of Flower's processes may run this client, so only the seed can tell the rounds apart.
    round_number = int(message.content["config"]["server-round"])
    for images, labels in batches(client_data, 20, shuffle=True, seed=round_number):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    reply = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"num-examples": len(client_data)}),
    }
    return Message(RecordDict(reply), reply_to=message)


@server_app.main()
def serve(grid: Grid, context: Context) -> None:
    strategy = FedAvg(fraction_train=0.5, fraction_evaluate=0, min_available_nodes=CLIENTS)
    result = strategy.start(grid, ArrayRecord(network().state_dict()), num_rounds=5 * epochs)
    model = network(result.arrays)
    correct = sum(
        (model(images).argmax(1) == labels).sum() for images, labels in batches(test, 500)
    )
    print(f"test accuracy {correct / len(test):.4f}")


if __name__ == "__main__":
    run_simulation(
        server_app,
        client_app,
        CLIENTS,
        backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}},
    )
