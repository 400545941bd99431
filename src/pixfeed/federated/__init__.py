"""Federated data: clients as views of one dataset, natural or partitioned, and their batches."""

from pixfeed.federated.batching import batches, padded_batches, shuffle_repeat_batches
from pixfeed.federated.clients import Clients, load_partition
from pixfeed.federated.fedjax import ClientDataset, FederatedData
from pixfeed.federated.natural import load
from pixfeed.federated.partitioning import SCHEMES, partition

__all__ = [
    "SCHEMES", "ClientDataset", "Clients", "FederatedData", "batches", "load", "load_partition",
    "padded_batches", "partition", "shuffle_repeat_batches",
]  # fmt: skip
