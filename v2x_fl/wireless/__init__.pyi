from .bound import mse_lower_bound
from .channels import Channel, Channels, Rayleigh, Replay, Rician, Scene, Urban
from .ledger import Costs, Ledger
from .link import (
    Design,
    Link,
    Problem,
    RankOne,
    Solver,
    predicted_mse,
    with_best_receivers,
    worst_mse,
)
from .link_round import LinkRound
from .transmission import Reception

__all__ = [
    "Channel",
    "Channels",
    "Costs",
    "Design",
    "Ledger",
    "Link",
    "LinkRound",
    "Problem",
    "RankOne",
    "Rayleigh",
    "Reception",
    "Replay",
    "Rician",
    "Scene",
    "Solver",
    "Urban",
    "mse_lower_bound",
    "predicted_mse",
    "with_best_receivers",
    "worst_mse",
]
