"""One round on the air: who is there, what they send, and what it costs."""

from dataclasses import replace

import numpy as np

from v2x_fl.arrays import BoolArray, FloatArray
from v2x_fl.wireless.channels import Channels
from v2x_fl.wireless.hardware import realise, with_likely_gamma
from v2x_fl.wireless.link import (
    Link,
    Solver,
    listening_rows,
    meet_server_power,
    predicted_mse,
    radiated_w,
)
from v2x_fl.wireless.shannon import downlink_uses, uplink_uses
from v2x_fl.wireless.solvers.agp import Agp
from v2x_fl.wireless.transmission import Reception, symbol_products, transmit

_DESIGN_BITS = 128  # a vehicle is told its t and r, as four float32


class Air:
    """Of the vehicles that hear the server, those with a weight send. Arrays have their rows."""

    def __init__(
        self, link: Link, channels: Channels, weights: FloatArray, hearing: BoolArray
    ) -> None:
        self.link, self.hearing, self.sending = link, hearing, hearing & (weights > 0)
        self.has_listeners = bool((hearing != self.sending).any())
        weights = np.where(weights > 0, weights, 1)  # `among` leaves these out
        self.estimated = link.problem(channels.h, channels.g, weights).among(self.sending)
        fleet = link.problem(channels.true_h, channels.true_g, weights)
        self.true, self._audience = fleet.among(self.sending), fleet.among(hearing)
        self.costs: dict[str, FloatArray | float] = {}
        self._uplink_bits, self._downlink_bits = np.zeros(self.sending.sum()), 0.0
        self._symbols, self._power_w = 0, np.zeros(self.sending.sum())
        self._server_power_w = self.true.server_power_w

    def report(self, bits: FloatArray | float) -> None:
        """Each vehicle sends this many bits to the server, without error."""
        self._uplink_bits += bits

    def broadcast(self, bits: float) -> None:
        self._downlink_bits += bits

    def superpose(
        self,
        parameters: FloatArray,
        solver: Solver,
        rngs: tuple[np.random.Generator, np.random.Generator],
        *,
        strict_power: bool = False,
        server_listens: bool = False,
    ) -> Reception:
        """UM-AirComp, with a generator for the solver and one for the noise.

        What arrives overwrites the parameters.

        Args:
            strict_power: scale so that no vehicle's real power is above the largest |t_k|². The
                paper scales by the fleet's mean square, which lets some vehicles exceed it.
        """
        estimated = with_likely_gamma(self.estimated)
        design = realise(estimated, solver, self.link.phase_bits, rngs[0])
        products, loudness = symbol_products(parameters), np.abs(design.t) ** 2
        eta = products.diagonal().real.mean()
        if strict_power and loudness.any():
            eta = (loudness * products.diagonal().real).max() / loudness.max()
        # The server sets γ by the power that it hears, so it needs no true channel for that.
        correlation = products / (eta or 1.0)
        heard_w = radiated_w(replace(self.true, gamma=estimated.gamma), design, correlation)
        estimated, design = meet_server_power(estimated, design, heard_w)
        true = replace(self.true, gamma=estimated.gamma)
        # It reads what it forwards as the average vehicle would, less that vehicle's own noise.
        server_row = (estimated.weights * design.r) @ listening_rows(estimated, design.network)
        reception = transmit(
            true,
            design,
            parameters,
            rngs[1],
            eta if strict_power else None,
            server_row if server_listens else None,
            overwrite=True,
        )
        self._symbols, self._power_w = (parameters.shape[1] + 1) // 2, reception.power_w
        self._server_power_w = radiated_w(true, design, correlation)
        self.broadcast(_DESIGN_BITS * len(parameters))
        self.costs |= {
            "mse_predicted": predicted_mse(estimated, design),
            "mse_realised": reception.mse,
            "unconstrained": int(design.unconstrained),
        }
        return reception

    def bill(self) -> dict[str, FloatArray | float]:
        """Uplink and downlink take turns, and a channel use lasts 1/bandwidth."""
        true, server_power_w = self.true, self._server_power_w
        if not server_power_w:  # no limit and no analog part: what AGP radiates for equal models
            server_power_w = radiated_w(true, Agp()(true), np.ones((len(true.h),) * 2, complex))
        up = uplink_uses(true, self._uplink_bits)
        down = downlink_uses(self._audience, self._downlink_bits, server_power_w)
        uses, use_s = 2 * self._symbols + up.max() + down, 1 / self.link.bandwidth_hz
        return self.costs | {
            "power_w": self._power_w if self._symbols else true.power_w,
            "server_power_w": server_power_w,
            "uplink_bits": self._uplink_bits,
            "downlink_bits": self._downlink_bits,
            "analog_uses": 2 * self._symbols,
            "channel_uses": uses,
            "airtime_s": uses * use_s,
            "energy_j": (self._power_w * self._symbols + true.power_w * up) * use_s,
            "server_energy_j": server_power_w * (self._symbols + down) * use_s,
        }
