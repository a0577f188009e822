from .fedavg import FedAvg
from .fedprox import FedProx
from .interface import Algorithm

__all__ = ["Algorithm", "FedAvg", "FedProx"]
