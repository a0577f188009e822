"""One round's use of the radio, over flat channels that stand still and are known for free."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from v2x_fl.common.arrays import BoolArray, ComplexArray, FloatArray
from v2x_fl.wireless.channels import Channels, UncertainChannels
from v2x_fl.wireless.estimation import EstimationError
from v2x_fl.wireless.flat_bits import downlink_uses, uplink_uses
from v2x_fl.wireless.hardware import realise, truncated, with_likely_gamma
from v2x_fl.wireless.ledger import Costs
from v2x_fl.wireless.link import (
    Link,
    Problem,
    Solver,
    downlink_gains,
    has_best_receivers,
    heard_w,
    meet_server_power,
    predicted_mse,
    radiated_w,
)
from v2x_fl.wireless.link_round import (
    BROADCAST_W,
    Generators,
    LinkRound,
    Request,
    Sending,
    with_circuits,
)
from v2x_fl.wireless.transmission import Reception, symbol_products, transmit

_COEFFICIENT_BITS = 64  # a vehicle is told its t, and its r if it needs one
_CANCELLED = 1e-3  # the power of a sum, over that of its terms


class FlatRound(LinkRound):
    """A round on the paper's link. Bits go at the rate that the channel bears, and always arrive.

    Attributes:
        estimated: the senders' channels and limits, as a solver may know them.
    """

    def __init__(
        self, link: Link, channels: Channels, weights: FloatArray, connected: BoolArray
    ) -> None:
        super().__init__(link, weights, connected)
        self.can_miss = link.miss_probability > 0
        weights = np.where(weights > 0, weights, 1)  # `among` leaves these out
        known = link.problem(channels.h, channels.g, weights)
        self.best_snr = known.power_w / known.server_noise_w * np.linalg.norm(known.h, axis=1) ** 2
        self.estimated = known.among(self.sending)
        self._error = (
            channels.error.among(self.sending) if isinstance(channels, UncertainChannels) else None
        )
        fleet = link.problem(channels.true_h, channels.true_g, weights)
        self._true, self._fleet = fleet.among(self.sending), (known, fleet)
        self.weights = self._true.weights
        self._uplink_bits = np.zeros(connected.sum())
        self._downlink_bits = defaultdict[bytes, float](float)  # by the mask of its listeners
        self._symbols, self._power_w = 0, np.zeros(self.sending.sum())
        self._relayed, self._relay_w = 0, 0.0

    def _send(self, request: Request) -> None:
        if request.uplink:
            self._uplink_bits += request.bits[self.connected]
        elif request.bits.any():
            self._downlink_bits[(request.bits > 0).tobytes()] += float(request.bits.max())

    def finish(self) -> None:
        """Nothing waits: bits are priced together, in `costs`."""

    def _superpose(
        self, parameters: FloatArray, solver: Solver, rngs: Generators, how: Sending
    ) -> Reception:
        estimated = with_likely_gamma(replace(self.estimated, receiver=how.receiver))
        design = realise(estimated, solver, self.link.phase_bits, rngs[0])
        if how.cutoff is not None:
            design = truncated(estimated, design, how.cutoff)
        products, t_power_w = symbol_products(parameters), np.abs(design.t) ** 2
        eta = products.diagonal().real.mean()
        if how.strict_power and t_power_w.any():
            eta = (t_power_w * products.diagonal().real).max() / t_power_w.max()
        # The server sets γ by the power that it hears, so it needs no true channel for that.
        correlation = products / (eta or 1.0)
        relay = replace(self._true, gamma=estimated.gamma)
        measured_w = radiated_w(relay, design, correlation)
        if measured_w < _CANCELLED * radiated_w(relay, design):
            # Near an optimum the vehicles' changes cancel, and float32 has no digits of their sum.
            correlation = symbol_products(parameters, precise=True) / (eta or 1.0)
            measured_w = radiated_w(relay, design, correlation)
        estimated, design = meet_server_power(estimated, design, measured_w)
        true = replace(self._true, gamma=estimated.gamma)
        error_w = self._error.at_vehicles_w(estimated, design) if self._error else 0.0
        is_papers_r = has_best_receivers(estimated, design)
        if how.shrink_to_error and self._error and is_papers_r:
            design = replace(design, r=design.r / (1 + error_w / heard_w(estimated, design)))
        # It reads what it forwards as the average vehicle would, less that vehicle's own noise.
        server_row: ComplexArray
        server_row = (estimated.weights * design.r) @ downlink_gains(estimated, design.network)
        predicted: FloatArray | float
        predicted = predicted_mse(estimated, design) + error_w * np.abs(design.r) ** 2
        if not how.forwards:
            if how.receiver == "solver" and not is_papers_r:
                self.overruled = (
                    "The server relays nothing, so the solver's r is not used. The server reads "
                    "the sum by the paper's receiver, or by link.receiver=unbiased."
                )
            server_row, self.misfit, noise = _best_scaled(
                server_row, estimated, design.t, self._error, how.shrink_to_error
            )
            predicted = self.misfit + noise
        reception = transmit(
            true,
            design,
            parameters,
            rngs[1],
            np.float64(eta) if how.strict_power else None,
            server_row if how.server_listens or not how.forwards else None,
            overwrite=True,
        )
        if not how.forwards:  # an ideal downlink gives each vehicle the server's estimate
            parameters[:] = reception.at_server
            reception = replace(reception, mse=np.full(len(parameters), reception.server_mse))
        # Means over all the symbols so far, since a payload may send in several parts.
        self._symbols += (symbols := (parameters.shape[1] + 1) // 2)
        share = symbols / self._symbols
        self._power_w = self._power_w + share * (reception.power_w - self._power_w)
        if how.forwards:
            self._relayed += symbols
            relay_w = radiated_w(true, design, correlation)
            self._relay_w += symbols / self._relayed * (relay_w - self._relay_w)
        self.broadcast(_COEFFICIENT_BITS * (1 + how.forwards) * len(parameters))
        self.columns |= {
            "took_part": design.t != 0,
            "mse_predicted": predicted,
            "mse_realised": reception.mse,
            "unconstrained": int(design.unconstrained),
        }
        return reception

    def powers_w(self) -> tuple[FloatArray | float, float]:
        """The power of each sender and of the server: for analog values if any, else for bits."""
        broadcast_w = self._true.server_power_w or BROADCAST_W
        return (
            self._power_w if self._symbols else self._true.power_w,
            self._relay_w if self._relayed else broadcast_w,
        )

    def costs(self) -> Costs:
        """The channel uses, airtime, bits and energy of all that this round has sent.

        Uplink and downlink take turns, and a channel use lasts 1/bandwidth.

        The relay's power follows what the server hears, and can be nanowatts. Bits are the server's
        own signal, so their power does not.
        """
        true, broadcast_w = self._true, self._true.server_power_w or BROADCAST_W
        up, own_uses = uplink_uses(self.link, *self._among(self.connected), self._uplink_bits)
        bits, watt_uses, awake = np.zeros((3, len(self.connected)))
        down, relayed = 0.0, self._relayed
        for mask, length in self._downlink_bits.items():
            listeners = np.frombuffer(mask, bool)
            heard = downlink_uses(self.link, *self._among(listeners), length, broadcast_w)
            down += heard
            awake[listeners] += heard
        uses, use_s = self._symbols + relayed + up + down, 1 / self.link.bandwidth_hz
        awake[self.connected] += own_uses
        awake[self.sending] += self._symbols + relayed
        bits[self.connected], watt_uses[self.connected] = self._uplink_bits, true.power_w * own_uses
        watt_uses[self.sending] += self._power_w * self._symbols
        costs = Costs(
            channel_uses=uses,
            analog_uses=self._symbols + relayed,
            airtime_s=uses * use_s,
            uplink_bits=bits,
            downlink_bits=sum(self._downlink_bits.values()),
            energy_j=watt_uses * use_s,
            server_energy_j=(self._relay_w * relayed + broadcast_w * down) * use_s,
        )
        return with_circuits(self.link, costs, awake * use_s)

    def _among(self, vehicles: BoolArray) -> tuple[Problem, Problem]:
        """Their channels as estimated, and as they are."""
        return self._fleet[0].among(vehicles), self._fleet[1].among(vehicles)


def _best_scaled(
    row: ComplexArray,
    problem: Problem,
    t: ComplexArray,
    error: EstimationError | None,
    shrink_to_error: bool,
) -> tuple[ComplexArray, float, float]:
    """The server's combiner times its r, and its errors: from wrong gains, and from noise."""
    e, noise_w = row @ problem.h.T * t, problem.server_noise_w * np.vdot(row, row).real
    error_w = error.through_combiner_w(row, t) if error else 0.0
    r = (
        e.conj()
        @ problem.weights
        / (np.vdot(e, e).real + noise_w + shrink_to_error * error_w or 1.0)
    )
    if problem.receiver == "unbiased":
        r = np.reciprocal(e.sum() or np.inf, dtype=complex)
    misfit = (np.abs(r * e - problem.weights) ** 2).sum()
    return r * row, float(misfit + error_w * abs(r) ** 2), float(noise_w * abs(r) ** 2)
