"""One round's use of the radio: which vehicles take part, what they send, and what it costs."""

from dataclasses import replace

import numpy as np

from v2x_fl.common.arrays import BoolArray, ComplexArray, FloatArray
from v2x_fl.errors import UserError
from v2x_fl.wireless.channels import Channels, UncertainChannels
from v2x_fl.wireless.estimation import EstimationError
from v2x_fl.wireless.hardware import realise, with_likely_gamma
from v2x_fl.wireless.ledger import Costs
from v2x_fl.wireless.link import (
    Link,
    Problem,
    Solver,
    downlink_gains,
    heard_w,
    meet_server_power,
    predicted_mse,
    radiated_w,
)
from v2x_fl.wireless.shannon import downlink_uses, shortest_uplink
from v2x_fl.wireless.transmission import Reception, symbol_products, transmit

_DESIGN_BITS = 128  # a vehicle is told its t and r, as four float32
_CANCELLED = 1e-3  # the power of a sum, over that of its terms
_BROADCAST_W = 1.0  # what a server with no power limit sends bits at


class LinkRound:
    """One round's use of the radio. It carries analog values and bits, and counts their costs.

    Of the connected vehicles, those with a weight send, and the others only receive. The analog
    beam serves only senders. So where vehicles are sampled the server relays nothing: it keeps what
    it receives, and must broadcast that as bits.

    Attributes:
        connected: (vehicles,) true for those that do not miss this round.
        sending: (vehicles,) true for those of them that were sampled.
        relays: whether the server forwards the analog sum, which it does unless there is sampling.
        estimated: the senders' channels and limits, as a solver may know them.
        true: the same with the channels that the signal meets. Only the simulation may use it.
        columns: further columns for rounds.csv, each one value or one for each sender.
    """

    def __init__(
        self, link: Link, channels: Channels, weights: FloatArray, connected: BoolArray
    ) -> None:
        self.link, self.connected, self.sending = link, connected, connected & (weights > 0)
        self.relays = bool(weights.all())
        weights = np.where(weights > 0, weights, 1)  # `among` leaves these out
        self.estimated = link.problem(channels.h, channels.g, weights).among(self.sending)
        self._error = (
            channels.error.among(self.sending) if isinstance(channels, UncertainChannels) else None
        )
        fleet = link.problem(channels.true_h, channels.true_g, weights)
        self.true, self._connected_problem = fleet.among(self.sending), fleet.among(connected)
        self.columns: dict[str, FloatArray | float] = {}
        self._uplink_bits, self._downlink_bits = np.zeros(connected.sum()), 0.0
        self._symbols, self._power_w = 0, np.zeros(self.sending.sum())
        self._relay_w = 0.0

    def send_uplink_bits(self, bits: FloatArray | float, listeners_too: bool = False) -> None:
        """Each sender sends this many bits to the server, without error.

        Args:
            bits: one number, or one for each vehicle that sends them.
            listeners_too: the connected vehicles that were not sampled send them as well.
        """
        self._uplink_bits[slice(None) if listeners_too else self.sending[self.connected]] += bits

    def broadcast(self, bits: float) -> None:
        """The server sends this many bits to all that are connected, without error."""
        self._downlink_bits += bits

    def superpose(
        self,
        parameters: FloatArray,
        solver: Solver,
        rngs: tuple[np.random.Generator, np.random.Generator],
        *,
        strict_power: bool = False,
        server_listens: bool = False,
        shrink_to_error: bool = False,
    ) -> Reception:
        """Average the senders' parameters over the air, with a design from this solver.

        Args:
            parameters: (senders, values) float32. What each sender receives overwrites its row.
            rngs: a generator for the solver, and one for the noise.
            strict_power: scale so that no vehicle's real power is above the largest |t_k|². The
                paper scales by the fleet's mean square, which lets some vehicles exceed it.
            server_listens: also return the server's own estimate of the mean.
            shrink_to_error: lower each r_k as [26] would if the error of the channel estimates were
                noise. That gives the least mean square error, but shrinks what arrives.
        """
        parameters = np.ascontiguousarray(parameters, np.float32)
        if parameters.ndim != 2 or len(parameters) != self.sending.sum() or not parameters.size:
            raise UserError(
                f"superpose needs a row of values for each of the {self.sending.sum()} senders, "
                f"not the shape {parameters.shape}."
            )
        estimated = with_likely_gamma(self.estimated)
        design = realise(estimated, solver, self.link.phase_bits, rngs[0])
        products, t_power_w = symbol_products(parameters), np.abs(design.t) ** 2
        eta = products.diagonal().real.mean()
        if strict_power and t_power_w.any():
            eta = (t_power_w * products.diagonal().real).max() / t_power_w.max()
        # The server sets γ by the power that it hears, so it needs no true channel for that.
        correlation = products / (eta or 1.0)
        relay = replace(self.true, gamma=estimated.gamma)
        measured_w = radiated_w(relay, design, correlation)
        if measured_w < _CANCELLED * radiated_w(relay, design):
            # Near an optimum the vehicles' changes cancel, and float32 has no digits of their sum.
            correlation = symbol_products(parameters, precise=True) / (eta or 1.0)
            measured_w = radiated_w(relay, design, correlation)
        estimated, design = meet_server_power(estimated, design, measured_w)
        true = replace(self.true, gamma=estimated.gamma)
        error_w = self._error.at_vehicles_w(estimated, design) if self._error else 0.0
        if shrink_to_error and self._error:
            design = replace(design, r=design.r / (1 + error_w / heard_w(estimated, design)))
        # It reads what it forwards as the average vehicle would, less that vehicle's own noise.
        server_row: ComplexArray
        server_row = (estimated.weights * design.r) @ downlink_gains(estimated, design.network)
        predicted: FloatArray | float
        predicted = predicted_mse(estimated, design) + error_w * np.abs(design.r) ** 2
        if not self.relays:
            server_row, predicted = _best_scaled(
                server_row, estimated, design.t, self._error, shrink_to_error
            )
        reception = transmit(
            true,
            design,
            parameters,
            rngs[1],
            np.float64(eta) if strict_power else None,
            server_row if server_listens or not self.relays else None,
            overwrite=True,
        )
        # Means over all the symbols so far, since a payload may send in several parts.
        self._symbols += (symbols := (parameters.shape[1] + 1) // 2)
        share = symbols / self._symbols
        self._power_w = self._power_w + share * (reception.power_w - self._power_w)
        self._relay_w += share * (radiated_w(true, design, correlation) - self._relay_w)
        self.broadcast(_DESIGN_BITS * len(parameters))
        self.columns |= {
            "took_part": design.t != 0,
            "mse_predicted": predicted,
            "mse_realised": reception.mse if self.relays else reception.server_mse,
            "unconstrained": int(design.unconstrained),
        }
        return reception

    def powers_w(self) -> tuple[FloatArray | float, float]:
        """The power of each sender and of the server: for analog values if any, else for bits."""
        broadcast_w = self.true.server_power_w or _BROADCAST_W
        return (
            self._power_w if self._symbols else self.true.power_w,
            self._relay_w if self._symbols and self.relays else broadcast_w,
        )

    def costs(self) -> Costs:
        """The channel uses, airtime, bits and energy of all that this round has sent.

        Uplink and downlink take turns, and a channel use lasts 1/bandwidth.

        The relay's power follows what the server hears, and can be nanowatts. Bits are the server's
        own signal, so their power does not.
        """
        true, broadcast_w = self.true, self.true.server_power_w or _BROADCAST_W
        up, own_uses = shortest_uplink(self._connected_problem, self._uplink_bits)
        down = downlink_uses(self._connected_problem, self._downlink_bits, broadcast_w)
        relayed = self._symbols * self.relays
        uses, use_s = self._symbols + relayed + up + down, 1 / self.link.bandwidth_hz
        bits, watt_uses = np.zeros((2, len(self.connected)))
        bits[self.connected], watt_uses[self.connected] = self._uplink_bits, true.power_w * own_uses
        watt_uses[self.sending] += self._power_w * self._symbols
        return Costs(
            channel_uses=uses,
            analog_uses=self._symbols + relayed,
            airtime_s=uses * use_s,
            uplink_bits=bits,
            downlink_bits=self._downlink_bits,
            energy_j=watt_uses * use_s,
            server_energy_j=(self._relay_w * relayed + broadcast_w * down) * use_s,
        )


def _best_scaled(
    row: ComplexArray,
    problem: Problem,
    t: ComplexArray,
    error: EstimationError | None,
    shrink_to_error: bool,
) -> tuple[ComplexArray, float]:
    """The server's combiner times the r of [26], and its error, with no downlink's noise."""
    e, noise_w = row @ problem.h.T * t, problem.server_noise_w * np.vdot(row, row).real
    error_w = error.through_combiner_w(row, t) if error else 0.0
    r = (
        e.conj()
        @ problem.weights
        / (np.vdot(e, e).real + noise_w + shrink_to_error * error_w or 1.0)
    )
    misfit = (np.abs(r * e - problem.weights) ** 2).sum()
    return r * row, float(misfit + (noise_w + error_w) * abs(r) ** 2)
