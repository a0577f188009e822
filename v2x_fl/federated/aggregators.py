"""Ways to turn the vehicles' models into one model for each vehicle."""

from abc import abstractmethod
from functools import partial

import numpy as np

from v2x_fl.arrays import FloatArray
from v2x_fl.blas import one_blas_thread
from v2x_fl.federated.interface import Aggregation, Round, Rows
from v2x_fl.federated.payloads import Payload, Update
from v2x_fl.settings import Settings
from v2x_fl.wireless.air import Air
from v2x_fl.wireless.channels import Channel, Channels, Rayleigh, Scene, draw_channels
from v2x_fl.wireless.link import Link, Solver
from v2x_fl.wireless.solvers.agp import Agp

# The same for every vehicle of a round, present or not.
_SHARED_COSTS = (
    "downlink_bits",
    "analog_uses",
    "channel_uses",
    "airtime_s",
    "server_power_w",
    "server_energy_j",
)
_HEARERS_COSTS = ("drift", "resynced", "uplink_bits", "energy_j")  # the rest are the senders'


class OverTheLink(Settings):
    """New channels each round. A vehicle that misses the round keeps its own model.

    One that was not sampled sends nothing, and listens.
    """

    link: Link = Link()
    channel: Channel = Rayleigh()

    @abstractmethod
    def exchange(self, models: FloatArray, this: Round, air: Air) -> Rows:
        """The senders' models, which may be overwritten → a new one for each vehicle that hears."""

    def channels(self, this: Round) -> Channels:
        scene = Scene(this.index, len(this.vehicles), self.link.antennas, this.drive)
        return draw_channels(self.channel, scene, this.rng("channel"))

    @one_blas_thread()
    def __call__(self, models: FloatArray, this: Round) -> Aggregation:
        hearing = this.rng("misses").random(len(models)) >= self.link.miss_probability
        sending = hearing & (this.weights > 0)
        costs = {"took_part": sending.astype(int)}
        costs |= {key: np.zeros(len(models)) for key in (*_SHARED_COSTS, "power_w", "energy_j")}
        if sending.any():
            air = Air(self.link, self.channels(this), this.weights, hearing)
            new = iter(self.exchange(models[sending], this, air))
            models = np.stack([next(new) if hearing[k] else old for k, old in enumerate(models)])
            for key, cost in air.bill().items():
                column = costs.setdefault(key, np.full(len(models), None))
                rows = hearing if key in _HEARERS_COSTS else sending
                column[slice(None) if key in _SHARED_COSTS else rows] = cost
        return Aggregation(models, costs)


class AirComp(OverTheLink):
    """UM-AirComp: the vehicles send at once, and the air adds."""

    solver: Solver = Agp()
    payload: Payload = Update()

    def exchange(self, models: FloatArray, this: Round, air: Air) -> Rows:
        rngs = this.rng("solver"), this.rng("noise")
        return self.payload(
            models, this, air, partial(air.superpose, solver=self.solver, rngs=rngs)
        )


class Ideal(Settings):
    """Every vehicle gets exactly θ = Σ α_k x_k."""

    def __call__(self, models: FloatArray, this: Round) -> Aggregation:
        mean = this.weights.astype(np.float32) @ models
        exact = np.zeros(len(models))
        costs = {"mse_predicted": exact, "mse_realised": exact}
        return Aggregation(np.broadcast_to(mean, models.shape), costs)


class Alone(Settings):
    """Every vehicle keeps its own model."""

    def __call__(self, models: FloatArray, this: Round) -> Aggregation:
        return Aggregation(models)
