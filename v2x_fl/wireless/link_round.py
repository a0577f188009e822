"""One round's use of the radio: which vehicles take part, what they send, and what it costs."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.errors import UserError
from v2x_fl.wireless.ledger import Costs
from v2x_fl.wireless.link import Link, Receiver, Solver
from v2x_fl.wireless.transmission import Reception

BROADCAST_W = 1.0  # what a server with no power limit sends its own signal at
Generators = tuple[np.random.Generator, np.random.Generator]


class MessageLostError(Exception):
    """A digital message never arrived. The round is void, and what it sent is still billed."""

    def __init__(self, vehicles: IntArray) -> None:
        self.vehicles = vehicles  # at its other end


class Request(NamedTuple):
    """Bits to send. `bits` is (vehicles,): from each, or to each."""

    bits: FloatArray
    uplink: bool
    control: bool


class Sending(NamedTuple):
    """How analog values are sent. See `LinkRound.superpose`."""

    strict_power: bool
    server_listens: bool
    shrink_to_error: bool
    forwards: bool
    receiver: Receiver
    cutoff: float | None


class LinkRound(ABC):
    """One round's use of the radio. It carries analog values and bits, and counts their costs.

    It gives nobody the true channels. Of the connected vehicles, those with a weight send, and the
    others only receive. The analog beam serves only senders. So where vehicles are sampled the
    server relays nothing: it keeps what it receives, and must broadcast that as bits.

    Attributes:
        connected: (vehicles,) true for those that do not miss this round.
        sending: (vehicles,) true for those of them that were sampled.
        weights: (senders,) their shares of the mean, which sum to 1.
        relays: whether the senders get the sum from `superpose`. They do not under sampling or
            `link.downlink=digital`.
        can_miss: whether this link ever leaves a vehicle out.
        best_snr: (vehicles,) behind the beam that suits each alone, as the server knows it.
        overruled: why a choice of the solver's was not used, or empty.
        misfit: the part of the server's `mse_predicted` that is the same for every symbol.
        columns: further columns for rounds.csv, each one value or one for each sender.
    """

    can_miss: bool
    best_snr: FloatArray
    overruled = ""
    misfit = 0.0

    def __init__(self, link: Link, weights: FloatArray, connected: BoolArray) -> None:
        self.link, self.connected, self.sending = link, connected, connected & (weights > 0)
        self.weights: FloatArray = weights[self.sending] / weights[self.sending].sum()
        self.relays = bool(weights.all()) and link.downlink != "digital"
        self.columns: dict[str, FloatArray | float] = {}

    @property
    def best_snr_db(self) -> list[float | None]:
        """`best_snr`, or None for a vehicle that was not heard."""
        return [10 * np.log10(snr) if snr else None for snr in self.best_snr]

    def send_uplink_bits(
        self, bits: FloatArray | float, listeners_too: bool = False, *, control: bool = False
    ) -> None:
        """Each sender sends this many bits to the server.

        Args:
            bits: one number, or one for each vehicle that sends them.
            listeners_too: the connected vehicles that were not sampled send them as well.
            control: they are side information, such as scales, and count as overhead.
        """
        each = np.zeros(len(self.connected))
        each[self.connected if listeners_too else self.sending] = bits
        self._send(Request(each, True, control))

    def broadcast(self, bits: float, to: BoolArray | None = None, *, control: bool = False) -> None:
        """The server sends this many bits to all that are connected, or to those of a mask."""
        if self.link.downlink != "ideal":
            listeners = self.connected if to is None else self.connected & to
            self._send(Request(float(bits) * listeners, False, control))

    def superpose(
        self,
        parameters: FloatArray,
        solver: Solver,
        rngs: Generators,
        *,
        strict_power: bool = False,
        server_listens: bool = False,
        shrink_to_error: bool = False,
        server_only: bool = False,
        cutoff: float | None = None,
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
            server_only: nothing is relayed, and the server reads the sum by the unbiased receiver.
            cutoff: use truncated channel inversion in place of the solver's or the link's power
                control: be silent where the channel's power is under this share of its mean.
        """
        parameters = np.ascontiguousarray(parameters, np.float32)
        if parameters.ndim != 2 or len(parameters) != self.sending.sum() or not parameters.size:
            raise UserError(
                f"superpose needs a row of values for each of the {self.sending.sum()} senders, "
                f"not the shape {parameters.shape}."
            )
        forwards = self.relays and self.link.downlink == "analog" and not server_only
        receiver = "unbiased" if server_only else self.link.receiver
        how = Sending(strict_power, server_listens, shrink_to_error, forwards, receiver, cutoff)
        return self._superpose(parameters, solver, rngs, how)

    @abstractmethod
    def finish(self) -> None:
        """Deliver the bits that are waiting. Raises `MessageLostError` if they do not arrive."""

    @abstractmethod
    def powers_w(self) -> tuple[FloatArray | float, float]:
        """The power of each sender and of the server: for analog values if any, else for bits."""

    @abstractmethod
    def costs(self) -> Costs:
        """The channel uses, airtime, bits and energy of all that this round has sent."""

    @abstractmethod
    def _send(self, request: Request) -> None: ...

    @abstractmethod
    def _superpose(
        self, parameters: FloatArray, solver: Solver, rngs: Generators, how: Sending
    ) -> Reception: ...


def with_circuits(link: Link, costs: Costs, awake_s: FloatArray) -> Costs:
    """Drawn energy is the radiated over the amplifier's efficiency, plus the circuits'."""
    circuits = link.circuits
    server_w = link.rf_chains * (circuits.chain_w + link.antennas * circuits.shifter_w)
    return replace(
        costs,
        drawn_j=costs.energy_j / circuits.efficiency + circuits.chain_w * awake_s,
        server_drawn_j=costs.server_energy_j / circuits.efficiency + server_w * costs.airtime_s,
    )
