"""The rivals, each in the best configuration found for two cores. A workload yields batches."""
