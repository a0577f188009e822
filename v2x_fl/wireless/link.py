"""One round of the UM-AirComp link: its limits, a design for it, and the error that results.

In unit-modulus over-the-air computation, K vehicles send at once to a server with N antennas.
Vehicle k sends its symbols times t_k, over the channel h_k. The server passes what it receives
through a network F of phase shifters, amplifies it by √γ, and sends it back over the channels g_k.
Vehicle k multiplies what it receives by r_k, to estimate the weighted mean of all the symbols.

Numbers in brackets are the equations of Wang et al., arXiv 2101.12051.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from v2x_fl.common.arrays import BoolArray, ComplexArray, FloatArray
from v2x_fl.common.settings import NonNegative, Positive, PositiveCount, Real, Settings, Share
from v2x_fl.errors import TooLargeError, UserError
from v2x_fl.wireless.ofdm.settings import Ofdm
from v2x_fl.wireless.rate import DigitalRate

Receiver = Literal["solver", "mmse", "unbiased"]
Decibels = Annotated[Real, Field(ge=-300, le=300)]
_MOST_VEHICLES = 2048
Antennas = Annotated[PositiveCount, Field(le=65_536)]
Vehicles = Annotated[PositiveCount, Field(le=_MOST_VEHICLES)]
MOST_DENSE_ANTENNAS = 4096
_TOLERANCE = 1e-6
_NOISE_DBM_PER_HZ = -160  # thermal noise of −174, and a noise figure of 14 dB
_MOST_GAIN_DB = 400  # products of four gains must fit in a float


@dataclass(frozen=True)
class Problem:
    """The input of a solver: one round's channel estimates, weights, power limits and noise.

    Attributes:
        h: (K, N) uplink channels; row k is h_k.
        g: (K, N) downlink channels.
        weights: (K,) α, each vehicle's weight in the mean. They sum to 1.
        power_w: P₀, the limit on each |t_k|².
        server_noise_w: σ_b², at each of the server's antennas.
        vehicle_noise_w: (K,) σ_k², at each vehicle.
        gamma: γ, the server's power gain.
        server_power_w: if set, the link changes γ and r so that the server radiates just this.
        rf_chains: with two or more, the v and w of a `RankOne` may have entries of any modulus.
        receiver: the link's rule for r.
        factors: on a moving channel, (K, rank, N): the covariance of h_k is estimated as Σ a aᴴ
            over the rows a of `factors[k]`. Then h_k and g_k are its strongest component.
    """

    h: ComplexArray
    g: ComplexArray
    weights: FloatArray
    power_w: float
    server_noise_w: float
    vehicle_noise_w: FloatArray
    gamma: float = 1.0
    server_power_w: float | None = None
    rf_chains: int = 1
    receiver: Receiver = "solver"
    factors: ComplexArray | None = None

    def among(self, vehicles: BoolArray) -> "Problem":
        """The problem for the vehicles of this (K,) mask, with weights that sum to 1 again."""
        weights = self.weights[vehicles]
        return replace(
            self,
            h=self.h[vehicles],
            g=self.g[vehicles],
            weights=weights / weights.sum(),
            vehicle_noise_w=self.vehicle_noise_w[vehicles],
            factors=None if self.factors is None else self.factors[vehicles],
        )


class Circuits(Settings):
    """What the radios draw. The defaults are assumptions, not measurements.

    Attributes:
        efficiency: of every power amplifier.
        chain_w: one RF chain while it is on, in a vehicle or in the server.
        shifter_w: each of the N phase shifters of a chain of the server.
    """

    efficiency: Annotated[Share, Field(gt=0)] = 0.25
    chain_w: NonNegative = 0.5
    shifter_w: NonNegative = 0.01


class Link(Settings):
    """The radios of the vehicles and the server. The defaults are the paper's vehicle setting.

    A noise power is that over the whole band. None follows `bandwidth_hz`, from −90 dBm at 10 MHz.

    Attributes:
        antennas: N, of the server. A vehicle has one.
        power_dbm: P₀, each vehicle's limit on transmit power.
        server_noise_dbm: σ_b², at each of the server's antennas.
        vehicle_noise_dbm: σ_k². One value, or one for each vehicle.
        gamma: γ, the power gain with which the server forwards what it receives.
        server_power_dbm: if set, γ is chosen each round so that the server radiates this.
        phase_bits: the resolution of the phase shifters. None is exact.
        miss_probability: the chance that a vehicle is out of reach for a whole round.
        bandwidth_hz: channel uses a second.
        rf_chains: of the server, each with N phase shifters of its own.
        receiver: `solver` keeps the solver's r, `mmse` is the paper's [26], and `unbiased` makes
            the senders' gains sum to 1.
        downlink: how the sum gets back. `ideal` is exact and free, so it is only a bound.
        digital: the rate of bits.
        circuits: for the energy that is drawn.
        ofdm: the link over moving channels.
    """

    antennas: Antennas = 500
    power_dbm: Decibels = 14.7712
    server_noise_dbm: Decibels | None = None
    vehicle_noise_dbm: Decibels | tuple[Decibels, ...] | None = None
    gamma: Positive = 1.0
    server_power_dbm: Decibels | None = None
    phase_bits: Annotated[PositiveCount, Field(le=24)] | None = None
    miss_probability: Share = 0.0
    bandwidth_hz: Annotated[Real, Field(ge=1, le=1e12)] = 10e6
    rf_chains: Annotated[PositiveCount, Field(le=64)] = 1
    receiver: Receiver = "solver"
    downlink: Literal["analog", "digital", "ideal"] = "analog"
    digital: DigitalRate = DigitalRate()
    circuits: Circuits = Circuits()
    ofdm: Ofdm = Ofdm()

    def problem(
        self, h: ComplexArray, g: ComplexArray, weights: FloatArray | None = None
    ) -> Problem:
        """A solver's input for these channels, checked, with powers in watts.

        Args:
            h: (K, N) uplink channels.
            g: (K, N) downlink channels.
            weights: (K,) positive, and scaled to sum to 1. None is equal weights.
        """
        weights = np.ones(len(h)) if weights is None else np.asarray(weights, float)
        if weights.ndim != 1 or not (np.isfinite(weights).all() and (weights > 0).all()):
            raise UserError("The weights must be one finite number above 0 for each vehicle.")
        if not 0 < len(weights) <= _MOST_VEHICLES:
            raise UserError(
                f"The link takes 1 to {_MOST_VEHICLES:,} vehicles, not {len(weights):,}."
            )
        for name, channels in (("h", h), ("g", g)):
            check_channels(name, channels, (len(weights), self.antennas))
        in_band_dbm = default_noise_dbm(self.bandwidth_hz)
        server_dbm = in_band_dbm if self.server_noise_dbm is None else self.server_noise_dbm
        vehicle_dbm = in_band_dbm if self.vehicle_noise_dbm is None else self.vehicle_noise_dbm
        noise_dbm = per_vehicle("link.vehicle_noise_dbm", vehicle_dbm, len(weights))
        return Problem(
            np.ascontiguousarray(h, complex),
            np.ascontiguousarray(g, complex),
            weights / weights.sum(),
            power_w=_watts(self.power_dbm),
            server_noise_w=_watts(server_dbm),
            vehicle_noise_w=10 ** (noise_dbm / 10 - 3),
            gamma=self.gamma,
            server_power_w=None if self.server_power_dbm is None else _watts(self.server_power_dbm),
            rf_chains=self.rf_chains,
            receiver=self.receiver,
        )


def default_noise_dbm(bandwidth_hz: float) -> float:
    """The noise over a band, where the link does not state it."""
    return _NOISE_DBM_PER_HZ + 10 * math.log10(bandwidth_hz)


def check_channels(name: str, channels: ComplexArray, shape: tuple[int, int]) -> None:
    """Refuse channels that are not of this (K, N) shape, or have a zero, NaN or absurd row."""
    if np.shape(channels) != shape:
        hint = " They seem to be transposed." if np.shape(channels)[:1] == shape[1:] else ""
        raise UserError(
            f"The channels {name} have shape {np.shape(channels)}. They need a row for each "
            f"vehicle and a column for each antenna (link.antennas): {shape}.{hint}"
        )
    peaks = np.abs(channels).max(axis=1)
    for fault, rows in (
        ("holds NaN or infinity", ~np.isfinite(peaks)),
        ("is zero, so that vehicle has no link; leave it out", peaks == 0),
        (
            f"has a gain beyond ±{_MOST_GAIN_DB} dB",
            abs(np.log10(peaks + 1e-300)) > _MOST_GAIN_DB / 20,
        ),
    ):
        if rows.any():
            raise UserError(f"Row {rows.argmax()} (from 0) of the channels {name} {fault}.")


def per_vehicle(key: str, values: float | tuple[float, ...], vehicles: int) -> FloatArray:
    """(vehicles,) values of the option `key`, which gives one for all or one for each."""
    if isinstance(values, tuple) and len(values) != vehicles:
        raise UserError(f"{key} has {len(values)} values. Give one, or one for each of {vehicles}.")
    return np.broadcast_to(np.asarray(values, float), vehicles)


@dataclass(frozen=True)
class RankOne:
    """A partially connected network, F = v wᴴ, kept without its N × N entries.

    The server combines its antennas into one signal, and sends that out on one beam.

    Attributes:
        v: (N,) the downlink beam, with entries of modulus 1.
        w: (N,) the uplink combiner, with entries of modulus 1.
    """

    v: ComplexArray
    w: ComplexArray


# F: an (N, N) matrix, its two factors, or None for no phase shifters at all (F = I).
Network = ComplexArray | RankOne | None


@dataclass(frozen=True)
class Design:
    """The output of a solver: the server's phase shifts and each vehicle's two coefficients.

    Attributes:
        network: F, as an (N, N) matrix with entries of modulus 1, as `RankOne`, or None for F = I.
        t: (K,) transmit coefficients. |t_k|² is vehicle k's power in watts.
        r: (K,) receive coefficients.
        unconstrained: waives unit modulus and the power limit. Runs record it.
        refit_t: lets the link choose t again, for the least error, once it has rounded the phases.
    """

    network: Network
    t: ComplexArray
    r: ComplexArray
    unconstrained: bool = False
    refit_t: bool = False


Solver = Callable[[Problem, np.random.Generator], Design]


def dense(network: Network, antennas: int) -> ComplexArray:
    """F as an (N, N) matrix."""
    if antennas > MOST_DENSE_ANTENNAS and not isinstance(network, np.ndarray):
        raise TooLargeError(
            f"A fully connected network takes up to {MOST_DENSE_ANTENNAS:,} antennas, not "
            f"{antennas:,}. Use solver=agp or agp_refined."
        )
    if isinstance(network, RankOne):
        return np.outer(network.v, network.w.conj())
    return np.eye(antennas, dtype=complex) if network is None else network


def downlink_gains(problem: Problem, network: Network) -> ComplexArray:
    """The gains from the server's receiving antennas to the vehicles: √γ g_kᴴ F, as (K, N)."""
    rows = np.sqrt(problem.gamma) * problem.g.conj()
    if isinstance(network, RankOne):
        return np.outer(rows @ network.v, network.w.conj())
    return rows if network is None else rows @ network


def gains_and_noise(problem: Problem, network: Network) -> tuple[ComplexArray, FloatArray]:
    """The end-to-end gains between the vehicles, and the noise power at each, before t and r.

    Gains are (K, K), √γ g_kᴴ F h_j from j to k. Noise is (K,), ν_k = γ σ_b² ‖g_kᴴ F‖² + σ_k² watts.
    """
    rows = downlink_gains(problem, network)
    noise_w = problem.server_noise_w * (np.abs(rows) ** 2).sum(axis=1) + problem.vehicle_noise_w
    return rows @ problem.h.T, noise_w


def heard_w(problem: Problem, design: Design) -> FloatArray:
    """(K,) power that each vehicle receives from uncorrelated senders: Σ_j |e_kj|² + ν_k."""
    gains, noise_w = gains_and_noise(problem, design.network)
    return (np.abs(gains * design.t) ** 2).sum(axis=1) + noise_w


def with_best_receivers(problem: Problem, network: Network, t: ComplexArray) -> Design:
    """The design with this F and t, and the receive coefficients of least error (MMSE).

    r_k = Σ_j α_j conj(e_kj) / (Σ_j |e_kj|² + ν_k), with e_kj = √γ g_kᴴ F h_j t_j  [26].
    """
    gains, noise_w = gains_and_noise(problem, network)
    e = gains * t
    return Design(network, t, e.conj() @ problem.weights / ((np.abs(e) ** 2).sum(axis=1) + noise_w))


def has_best_receivers(problem: Problem, design: Design) -> bool:
    """Whether the design's r is that of [26]."""
    best = with_best_receivers(problem, design.network, design.t)
    return np.allclose(design.r, best.r, rtol=_TOLERANCE, atol=0)


def summed_gains(problem: Problem, design: Design) -> ComplexArray:
    """(K,) Σ_j e_kj: the gain, before r, of what all the senders have in common."""
    return gains_and_noise(problem, design.network)[0] @ design.t


def carry_over_receivers(
    before: tuple[Problem, Design], problem: Problem, design: Design
) -> Design:
    """The design, with an r that does for it what the earlier r did for the earlier design.

    That is [26] again if it was [26]. A solver's own r keeps its gain from end to end.
    """
    if has_best_receivers(*before):
        return replace(design, r=with_best_receivers(problem, design.network, design.t).r)
    old, new = summed_gains(*before), summed_gains(problem, design)
    return replace(design, r=before[1].r * np.divide(old, new, np.ones_like(old), where=new != 0))


def predicted_mse(problem: Problem, design: Design) -> FloatArray:
    """(K,) mean square error of each vehicle's estimate of the weighted mean  [11, 15].

    For uncorrelated symbols of unit variance, with e_kj = √γ g_kᴴ F h_j t_j and noise ν_k,

        mse_k = Σ_j |r_k e_kj − α_j|² + ν_k |r_k|².

    A vehicle that ignored the signal, r_k = 0, would have Σ_j α_j².
    """
    gains, noise_w = gains_and_noise(problem, design.network)
    misfit = design.r[:, None] * gains * design.t - problem.weights
    return (np.abs(misfit) ** 2).sum(axis=1) + noise_w * np.abs(design.r) ** 2


def radiated_w(problem: Problem, design: Design, correlation: ComplexArray | None = None) -> float:
    """The power that the server radiates, γ E‖F R‖², where R is what its antennas receive.

    Args:
        correlation: (K, K) mean of s_i conj(s_j) before t is applied; None is the identity.
    """
    network, antennas = design.network, problem.h.shape[1]
    arriving = problem.h * design.t[:, None]
    if isinstance(network, RankOne):
        sent = (arriving @ network.w.conj())[:, None] * np.linalg.norm(network.v)
        noise_gain = float((np.linalg.norm(network.v) * np.linalg.norm(network.w)) ** 2)
    elif network is None:
        sent, noise_gain = arriving, antennas
    else:
        sent, noise_gain = arriving @ network.T, float(np.linalg.norm(network) ** 2)
    signal_w = np.vdot(sent, sent if correlation is None else correlation.T @ sent).real
    return float(problem.gamma * (max(float(signal_w), 0) + problem.server_noise_w * noise_gain))


def meet_server_power(
    problem: Problem, design: Design, measured_w: float | None = None
) -> tuple[Problem, Design]:
    """Set γ so that the server radiates its limit, if it has one, and carry r over to that γ.

    Args:
        measured_w: what it would radiate at the problem's γ; by default, for uncorrelated senders.
    """
    if problem.server_power_w is None:
        return problem, design
    power_w = radiated_w(problem, design) if measured_w is None else measured_w
    if power_w == 0:
        return problem, design
    limited = replace(problem, gamma=problem.gamma * problem.server_power_w / power_w)
    return limited, carry_over_receivers((problem, design), limited, design)


def worst_mse(problem: Problem, design: Design) -> float:
    """What solvers minimise: max_k mse_k, with the server at its power limit if it has one."""
    return float(predicted_mse(*meet_server_power(problem, design)).max())


def best_of(problem: Problem, designs: Iterable[Design]) -> Design:
    """The design of least `worst_mse`, whose t the link may choose again for rounded phases."""
    return replace(min(designs, key=lambda design: worst_mse(problem, design)), refit_t=True)


def check_design(problem: Problem, design: Design) -> None:
    """Refuse a design of the wrong shape, with NaN, or beyond unit modulus or the power limit."""
    if not isinstance(design, Design):
        raise UserError(f"The solver must return a Design, not {type(design).__name__}.")
    vehicles, antennas = problem.h.shape
    network = design.network
    parts: dict[str, tuple[ComplexArray, tuple[int, ...]]] = {
        "t": (design.t, (vehicles,)),
        "r": (design.r, (vehicles,)),
    }
    if isinstance(network, RankOne):
        parts |= {"v": (network.v, (antennas,)), "w": (network.w, (antennas,))}
    elif network is not None:
        parts["F"] = (network, (antennas, antennas))
    for name, (values, shape) in parts.items():
        if not isinstance(values, np.ndarray) or values.shape != shape:
            raise UserError(f"The solver's {name} must be an array of shape {shape}.")
        if not np.isfinite(values).all():
            raise UserError(f"The solver's {name} holds NaN or infinity.")
        if design.unconstrained or name == "r":
            continue
        waiver = "Mend it, or return a Design with unconstrained=True."
        if name == "t" and np.abs(values).max() ** 2 > problem.power_w * (1 + _TOLERANCE):
            raise UserError(
                f"The solver's |t|² is over the limit of {problem.power_w:g} W. {waiver}"
            )
        if name in "vw" and problem.rf_chains > 1:
            if abs(np.linalg.norm(values) / antennas**0.5 - 1) > _TOLERANCE:  # it would change γ
                raise UserError(f"The solver's {name} must have the norm √{antennas}. {waiver}")
        elif name != "t" and np.abs(np.abs(values) - 1).max() > _TOLERANCE:
            raise UserError(f"The solver's {name} has entries whose modulus is not 1. {waiver}")


def _watts(power_dbm: float) -> float:
    return 10 ** (power_dbm / 10 - 3)
