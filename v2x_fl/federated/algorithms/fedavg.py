"""Federated averaging."""

from v2x_fl.federated.algorithms.interface import Algorithm


class FedAvg(Algorithm):
    """Each vehicle trains on its own loss, and takes the weighted mean as its next model."""
