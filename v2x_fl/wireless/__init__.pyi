from .bound import mse_lower_bound
from .channels import Channel, Channels, Rayleigh, Replay, Rician, Scene, UrbanFlat
from .ledger import Costs, Ledger
from .link import (
    Circuits,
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
from .ofdm.settings import Ofdm
from .paths import Multipath, Paths
from .rate import DigitalRate
from .raytraced import Raytraced
from .trajectory import RecordedTrajectory
from .transmission import Reception
from .urban import Urban

__all__ = [
    "Channel",
    "Channels",
    "Circuits",
    "Costs",
    "Design",
    "DigitalRate",
    "Ledger",
    "Link",
    "LinkRound",
    "Multipath",
    "Ofdm",
    "Paths",
    "Problem",
    "RankOne",
    "Rayleigh",
    "Raytraced",
    "Reception",
    "RecordedTrajectory",
    "Replay",
    "Rician",
    "Scene",
    "Solver",
    "Urban",
    "UrbanFlat",
    "mse_lower_bound",
    "predicted_mse",
    "with_best_receivers",
    "worst_mse",
]
