"""One round's use of the radio, over channels that move and that nobody knows."""

from dataclasses import replace

import numpy as np

from v2x_fl.common.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from v2x_fl.errors import UserError
from v2x_fl.wireless.hardware import phased
from v2x_fl.wireless.ledger import Costs
from v2x_fl.wireless.link import Link, RankOne, Solver, check_design, has_best_receivers
from v2x_fl.wireless.link_round import (
    Generators,
    LinkRound,
    MessageLostError,
    Request,
    Sending,
    with_circuits,
)
from v2x_fl.wireless.ofdm.analog import Analog
from v2x_fl.wireless.ofdm.antenna_array import PlanarArray
from v2x_fl.wireless.ofdm.grid import SYMBOL_S, Grid, Timeline
from v2x_fl.wireless.ofdm.medium import Medium, Powers
from v2x_fl.wireless.ofdm.messages import Messenger, Turn
from v2x_fl.wireless.ofdm.power import may_send
from v2x_fl.wireless.ofdm.spreading import Spreading
from v2x_fl.wireless.ofdm.sweep import (
    Sounding,
    beacon_beam,
    from_amplitudes,
    from_powers,
    sweep_beams,
    sweep_power,
)
from v2x_fl.wireless.paths import Multipath
from v2x_fl.wireless.solvers.agp import Agp
from v2x_fl.wireless.transmission import Reception, energy

_MOST_ANTENNAS = 4096
_SPEED_BITS = 8  # a vehicle sends its speed with its first acknowledgement
_CORRECTION_BITS = 64  # a sender's phase, frequency, delay and level
_FRAME_BITS = 32  # the pilots' spacing, and the number of symbols
_LEAST_MARGIN_HZ = 20.0


class MovingRound(LinkRound):
    """A round on the OFDM grid. It begins with a beam sweep, and a grant to those who may send.

    A vehicle is connected if the server heard it, did not make it wait, and its grant arrived.

    Args:
        present: (vehicles,) false for one whose radio is off for the round.
        waited: (vehicles,) the rounds that each has missed in a row.
    """

    can_miss = True

    def __init__(
        self,
        link: Link,
        multipath: Multipath,
        weights: FloatArray,
        present: BoolArray,
        waited: FloatArray,
        rng: np.random.Generator,
    ) -> None:
        if link.antennas > _MOST_ANTENNAS:
            raise UserError(f"A moving channel takes up to {_MOST_ANTENNAS:,} link.antennas.")
        self.link, self._top_doppler_hz = link, multipath.top_doppler_hz
        powers = Powers.of(link, len(weights))
        self._power_w, self._server_w, self._budget = powers.vehicle_w, powers.unit_w, powers.budget
        self._grid = Grid.of(link.bandwidth_hz)
        array = PlanarArray(link.antennas, link.ofdm.facing_deg)
        self._medium = Medium(multipath.paths, array, self._grid, self._budget, link.ofdm, rng)
        self._timeline = Timeline(len(weights))
        self._messenger = Messenger(self._medium, self._timeline, self._grid, link)
        self._beams: dict[tuple[int, ...], ComplexArray] = {}
        self._queued: list[Request] = []
        self._analog_energy, self._analog_symbols = np.zeros(len(weights)), 0

        self._soundings = self._sweep(array, present)
        self.best_snr = np.array([sounding.best_snr for sounding in self._soundings])
        worse_way = np.minimum(self._budget.downlink / self._budget.uplink, 1)
        connected = present & may_send(self.best_snr * worse_way, waited, link.ofdm)
        if connected.any():
            grant = self._to_all(np.flatnonzero(connected), len(weights))
            connected[grant.vehicles] = self._messenger.deliver([grant], 1, uplink=False)
            self._timeline.uplink_bits[connected] += _SPEED_BITS
            self._timeline.asleep[:] = 0  # those who wait learn it only from the grant
        self._present, self._opening = present, self._timeline.now
        super().__init__(link, weights, connected)

    def _sweep(self, array: PlanarArray, present: BoolArray) -> list[Sounding]:
        """Every vehicle sends a pilot on its own comb, while each RF chain steps through beams."""
        link, count, take = self.link, len(present), self._timeline.take
        is_full = link.ofdm.sweep == "full"
        beams = phased(sweep_beams(array, is_full), link.phase_bits)
        steps = np.arange(len(beams)) // link.rf_chains
        soundings = [Sounding(beams[:1] * 0, beams[0] * 0)] * count
        powers, heard_by = np.zeros(count), np.flatnonzero(present)
        wide, symbol = phased(beacon_beam(array), link.phase_bits), take(1, "sweep", uplink=False)
        for row, beacon in zip(heard_by, self._medium.pilots(heard_by, wide, symbol), strict=True):
            powers[row] = sweep_power(beacon, self._budget.uplink / self._budget.downlink[row])
        places = [self._grid.comb(k, count) for k in range(count)]
        for turn in range(self._grid.turns(count)):
            symbols = take(steps[-1] + 1, "sweep", uplink=True)[steps]
            take(1, "control", uplink=True)  # loud vehicles say how far they backed off
            combs = {k: comb for k, (own, comb) in enumerate(places) if own == turn and present[k]}
            if combs:
                heard = self._medium.sound(combs, powers, beams, symbols)
                boost = powers[list(combs)] * self._grid.subcarriers / heard.shape[2]
                found = (from_amplitudes if is_full else from_powers)(heard, beams, boost)
                for k, sounding in zip(combs, found, strict=True):
                    soundings[k] = sounding
        self._medium.vehicle_energy += powers * (powers < 1)
        return soundings

    def _send(self, request: Request) -> None:
        """Bits that go the same way, one after the other, make one message."""
        if self._queued and (
            self._queued[0].uplink != request.uplink
            or not (request.uplink or np.array_equal(self._queued[0].bits > 0, request.bits > 0))
        ):
            self.finish()
        self._queued.append(request)

    def finish(self) -> None:
        """Deliver the bits that are waiting."""
        queued, self._queued = self._queued, []
        if not queued or not (bits := np.sum([request.bits for request in queued], axis=0)).any():
            return
        vehicles, uplink = np.flatnonzero(bits), queued[0].uplink
        control = sum(request.bits.sum() for request in queued if request.control) / bits.sum()
        if uplink:
            turns = [self._turn(k, self._beam(k), bits[k[0]], True) for k in vehicles[:, None]]
        else:
            turns = [self._to_all(vehicles, float(bits.max()))]
        if not (arrived := self._messenger.deliver(turns, control, uplink)).all():
            raise MessageLostError(vehicles[~arrived])

    def _superpose(
        self, parameters: FloatArray, solver: Solver, rngs: Generators, how: Sending
    ) -> Reception:
        self.finish()
        link, senders, size = self.link, np.flatnonzero(self.sending), parameters.shape[1]
        down, up, unconstrained = self._design(solver, senders, rngs[0])
        energies = energy(parameters) / size
        eta = float(energies.max() if how.strict_power else energies.mean())
        wanted = self.weights.astype(np.float32) @ parameters
        spreading = Spreading(size, self._grid, link.ofdm.spread, rngs[1])
        analog = Analog(
            self._medium,
            self._timeline,
            self._grid,
            self._budget,
            link.ofdm,
            senders,
            self._top_doppler_hz[senders]
            + max(2 * link.ofdm.frequency_offset_hz, _LEAST_MARGIN_HZ),
            how.cutoff,
        )
        start, before = self._timeline.now, self._medium.vehicle_energy.copy()
        correction = self._turn(senders, up, _CORRECTION_BITS * len(senders) + _FRAME_BITS, False)
        frame = analog.plan(spreading.symbols, lambda: self._messenger.reserve(correction))
        snr = np.array([self._soundings[k].snr(up) for k in senders])
        total = analog.uplink(
            frame, up, snr, self.weights, lambda row: spreading.to_grid(parameters[row], eta or 1.0)
        )
        self._analog_energy += self._medium.vehicle_energy - before
        self._analog_symbols += len(frame.data) + len(frame.offsets)
        relayed = analog.downlink(down, total) if how.forwards else []
        self._timeline.asleep[~self.sending] += self._timeline.now - start
        # The references are sent as values, but carry none.
        self._timeline.symbols["analog"] -= 1 + how.forwards
        self._timeline.symbols["pilot"] += 1 + how.forwards

        mean_power = None if how.receiver == "unbiased" else float(self.weights @ self.weights)

        def read(grid: ComplexArray) -> tuple[FloatArray, float, float]:
            values, predicted = spreading.from_grid(grid, eta, mean_power)
            return values, predicted, energy((values - wanted)[None])[0] / size / (eta or 1.0)

        at_server = read(total)
        results = [read(grid) for grid in relayed] or [at_server] * len(senders)
        for row, (values, _, _) in zip(parameters, results, strict=True):
            row[:] = values
        predicted, realised = np.array([result[1:] for result in results]).T
        self.columns |= {
            "mse_predicted": predicted,
            "mse_realised": realised,
            "unconstrained": int(unconstrained),
        }
        power_w = np.asarray(self.powers_w()[0])
        return Reception(parameters, realised, power_w, at_server[0], at_server[2])

    def _design(
        self, solver: Solver, senders: IntArray, rng: np.random.Generator
    ) -> tuple[ComplexArray, ComplexArray, bool]:
        """The solver's downlink and uplink beams, as the hardware makes them."""
        soundings, scale = [self._soundings[k] for k in senders], self._budget.uplink**-0.5
        h = scale * np.array([sounding.strongest for sounding in soundings])
        limits = self.link.problem(*np.ones((2, len(self.sending), self.link.antennas)))
        problem = replace(limits.among(self.sending), h=h, g=h, weights=self.weights)
        if self.link.ofdm.sweep != "full":
            problem = replace(problem, factors=scale * np.array([s.factors for s in soundings]))
        check_design(problem, design := solver(problem, rng))
        if not isinstance(design.network, RankOne):
            raise UserError(
                "On a moving channel the server combines its antennas into one signal, so the "
                "solver must give RankOne(v, w). Use solver=agp or agp_refined."
            )
        arrivals = design.t * (h @ design.network.w.conj()) / self.weights
        if not (np.allclose(arrivals, arrivals[0], atol=0) and has_best_receivers(problem, design)):
            self.overruled = (
                "On a moving channel the solver chooses only the beams. Its t and r are not used: "
                "each vehicle inverts its channel as it changes, and known values give r."
            )
        v, w = (self._realised(beam) for beam in (design.network.v, design.network.w))
        return v, w, design.unconstrained

    def beam(self) -> ComplexArray | None:
        """(N,) the one that serves all who are connected, if any are."""
        return self._beam(np.flatnonzero(self.connected)) if self.connected.any() else None

    def _beam(self, vehicles: IntArray) -> ComplexArray:
        """For bits to or from these vehicles."""
        if (key := tuple(vehicles.tolist())) not in self._beams:
            soundings, chains = [self._soundings[k] for k in key], self.link.rf_chains
            scale = np.sqrt(self._budget.downlink[vehicles])[:, None, None]
            factors = scale * np.array([sounding.factors for sounding in soundings])
            self._beams[key] = self._realised(Agp().covariance_beam(factors, chains == 1))
        return self._beams[key]

    def _realised(self, beam: ComplexArray) -> ComplexArray:
        return phased(beam, self.link.phase_bits, self.link.rf_chains)

    def _to_all(self, vehicles: IntArray, bits: float) -> Turn:
        return self._turn(vehicles, self._beam(vehicles), bits, False)

    def _turn(self, vehicles: IntArray, beam: ComplexArray, bits: float, uplink: bool) -> Turn:
        snr = np.array([self._soundings[k].snr(beam) for k in vehicles])
        ratio = 1 if uplink else self._budget.downlink[vehicles] / self._budget.uplink
        return Turn(beam, vehicles, snr * ratio, float(bits))

    def powers_w(self) -> tuple[FloatArray | float, float]:
        """The power of each sender, for analog values if any, and that of the server."""
        share = (
            self._analog_energy[self.sending] / self._analog_symbols if self._analog_symbols else 1
        )
        return self._power_w * share, self._server_w

    def costs(self) -> Costs:
        """The resource elements, airtime, bits and energy of all that this round has sent."""
        timeline, width = self._timeline, self._grid.subcarriers
        awake = np.where(self.connected, timeline.now - timeline.asleep, self._opening)
        costs = Costs(
            channel_uses=timeline.now * width,
            analog_uses=timeline.symbols["analog"] * width,
            airtime_s=timeline.now * SYMBOL_S,
            uplink_bits=timeline.uplink_bits,
            downlink_bits=timeline.downlink_bits,
            energy_j=self._medium.vehicle_energy * self._power_w * SYMBOL_S,
            server_energy_j=self._medium.server_energy * self._server_w * SYMBOL_S,
            sweep_uses=timeline.symbols["sweep"] * width,
            pilot_uses=timeline.symbols["pilot"] * width,
            guard_uses=timeline.symbols["guard"] * width,
            control_uses=timeline.symbols["control"] * width,
        )
        return with_circuits(self.link, costs, awake * self._present * SYMBOL_S)
