"""Radio channels between the vehicles and the server's antennas."""

import inspect
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, FilePath, StrictBool
from scipy.special import j0

from v2x_fl.common.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from v2x_fl.common.settings import NonNegative, Positive, Settings, Share
from v2x_fl.errors import UserError
from v2x_fl.wireless.channel_files import ChannelFile, read_channels
from v2x_fl.wireless.estimation import EstimationError
from v2x_fl.wireless.link import Decibels, check_channels, per_vehicle

_LIGHT_MPS = 299_792_458
_NEAREST_M = 1.0  # the path loss formulas have no meaning closer in
_LEAST_CORRELATION = 1e-6  # an estimate of exactly zero would give a solver no direction


class Places(NamedTuple):
    """Where the vehicles are at one moment."""

    from_server_m: FloatArray  # (K, 3), along the world's axes
    speed_mps: FloatArray  # (K,)
    line_of_sight: BoolArray  # (K,)


# Seconds of driving → the fleet's places.
Trajectory = Callable[[float], Places]


def no_trajectory(driven_s: float) -> Places:
    raise UserError(
        "This channel follows the vehicles' recorded poses, and there are none. Train a detector "
        "on data from `v2x-fl collect`, or choose channel=rayleigh or rician, with "
        "channel.speed_mps if channel.delay_s is set."
    )


@dataclass(frozen=True)
class Scene:
    """All that a channel may depend on."""

    round_index: int  # from 1
    vehicles: int
    antennas: int
    drive: Trajectory = no_trajectory


class Channels(NamedTuple):
    """Each is (K, N), with h_k or g_k as row k."""

    h: ComplexArray  # the mean of true_h, given what was measured: the solver sees these two
    g: ComplexArray
    true_h: ComplexArray  # what the signal meets
    true_g: ComplexArray


class UncertainChannels(Channels):
    """Channels whose estimates are known to be off, and by how much on average."""

    error: EstimationError


def of_vehicles(channels: Channels, rows: IntArray) -> Channels:
    """The channels of some of the vehicles."""
    part = type(channels)(*(np.asarray(matrix)[rows] for matrix in channels))
    if isinstance(part, UncertainChannels) and isinstance(channels, UncertainChannels):
        part.error = channels.error.among(rows)
    return part


class Measured(NamedTuple):
    """ĥ and ĝ, stacked, as the sum of two parts."""

    scattered: ComplexArray  # (2, K, N)
    scattered_gain: FloatArray  # (K,) or (2, K): the mean square of its entries
    direct: ComplexArray | float = 0.0  # (2, K, N)


Channel = Callable[[Scene, np.random.Generator], Channels]


def draw_channels(channel: Channel, scene: Scene, rng: np.random.Generator) -> Channels:
    """With a plain message for a user's channel of another form."""
    form = "A channel takes (scene, rng), and returns Channels(h, g, true_h, true_g)."
    try:
        inspect.signature(channel).bind(scene, rng)
    except TypeError as error:
        raise UserError(f"{form} This one cannot be called so: {error}.") from None
    if not isinstance(channels := channel(scene, rng), Channels):
        raise UserError(f"{form} This one returned a {type(channels).__name__}.")
    return channels


class Fading(Settings):
    """A channel that is measured as ĥ = d + s, a direct ray and a scattered part, and then changes.

    The signal meets h = d exp(i x cos θ) + ρ s + √(1 − ρ²) e. Here x = 2π f_D τ at Doppler shift
    f_D and delay τ, θ is the ray's unknown angle to the motion, e is a fresh draw of s, and
    ρ = `correlation` × J₀(x). So h has ĥ's mean gain, and the solver gets E[h] = J₀(x) d + ρ s.
    """

    correlation: Share = 1.0
    delay_s: NonNegative = 0.0
    speed_mps: NonNegative | None = None  # None is each vehicle's recorded speed
    carrier_ghz: Annotated[Positive, Field(le=1000)] = 5.9
    round_s: Positive = 3.0  # of recorded driving between rounds

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Channels:
        scattered, scattered_gain, direct = self.measure(scene, rng)
        turn_rad = np.zeros((scene.vehicles, 1))  # x
        if self.delay_s:
            speed_mps = self.places(scene).speed_mps if self.speed_mps is None else self.speed_mps
            doppler_hz = speed_mps * self.carrier_ghz * 1e9 / _LIGHT_MPS
            turn_rad[:, 0] = 2 * np.pi * doppler_hz * self.delay_s
        ageing = j0(turn_rad)
        rho = self.correlation * ageing
        if (rho == 1).all():
            exact = direct + scattered
            return Channels(*exact, *exact)
        error_gain = np.broadcast_to((1 - rho[:, 0] ** 2) * scattered_gain, (2, scene.vehicles))
        true = rho * scattered + _scatter(error_gain, scene, rng)
        cosines = np.cos(rng.uniform(0, 2 * np.pi, (2, scene.vehicles, 1)))
        true += direct * np.exp(1j * turn_rad * cosines)
        mean = (
            ageing * direct
            + np.where(abs(rho) < _LEAST_CORRELATION, _LEAST_CORRELATION, rho) * scattered
        )
        channels = UncertainChannels(*mean, *true)
        unknown_ray = np.broadcast_to(np.sqrt(1 - ageing**2) * direct, true.shape).astype(complex)
        channels.error = EstimationError(error_gain, unknown_ray)
        return channels

    @abstractmethod
    def measure(self, scene: Scene, rng: np.random.Generator) -> Measured:
        """This round's draw."""

    def places(self, scene: Scene) -> Places:
        return scene.drive((scene.round_index - 1) * self.round_s)


class Rayleigh(Fading):
    """The paper's channel: every entry of h_k and g_k is CN(0, ϱ_k), drawn anew each round."""

    path_loss_db: Decibels | tuple[Decibels, ...] = 60  # −10 log₁₀ ϱ_k
    spread_db: Annotated[NonNegative, Field(le=100)] = 0.0  # added in even steps along the fleet

    def measure(self, scene: Scene, rng: np.random.Generator) -> Measured:
        gain = self.gain(scene)
        return Measured(_scatter(gain, scene, rng), gain)

    def gain(self, scene: Scene) -> FloatArray:
        loss_db = per_vehicle("channel.path_loss_db", self.path_loss_db, scene.vehicles)
        return 10 ** (-(loss_db + np.linspace(0, self.spread_db, scene.vehicles)) / 10)


class Rician(Rayleigh):
    """A direct ray from a random bearing, k_factor_db above the scattered part."""

    k_factor_db: Decibels = 9

    def measure(self, scene: Scene, rng: np.random.Generator) -> Measured:
        cosines = np.cos(rng.uniform(0, 2 * np.pi, scene.vehicles))
        return _rician(self.gain(scene), 10 ** (self.k_factor_db / 10), cosines, scene, rng)


class Urban(Fading):
    """3GPP TR 37.885's urban path loss along the recorded drive. Rician in line of sight."""

    k_factor_db: Decibels = 9

    def measure(self, scene: Scene, rng: np.random.Generator) -> Measured:
        from_server_m, _, clear = self.places(scene)
        distance_m = np.linalg.norm(from_server_m, axis=1).clip(_NEAREST_M)
        log_d, log_f = np.log10(distance_m), np.log10(self.carrier_ghz)
        loss_db = np.where(
            clear, 38.77 + 16.7 * log_d + 18.2 * log_f, 36.85 + 30 * log_d + 18.9 * log_f
        )
        loss_db += rng.normal(0, np.where(clear, 3, 4))  # shadowing, the same in both directions
        k_factor = clear * 10 ** (self.k_factor_db / 10)
        return _rician(
            10 ** (-loss_db / 10), k_factor, from_server_m[:, 0] / distance_m, scene, rng
        )


class Replay(Fading):
    """The user's own channels: one draw for all rounds, or one for each.

    A file does not say which part is a direct ray, so under ρ < 1 all of it counts as scattered.
    """

    file: FilePath
    repeat: StrictBool = False

    @cached_property
    def stored(self) -> ChannelFile:
        return read_channels(self.file)

    def measure(self, scene: Scene, rng: np.random.Generator) -> Measured:
        draws = len(self.stored.h)
        if 1 < draws < scene.round_index and not self.repeat:
            raise UserError(
                f"{self.file} holds {draws} draws, too few for {scene.round_index} rounds. "
                "Lower `rounds`, or pass channel.repeat=true."
            )
        index = (scene.round_index - 1) % draws
        both = {"h": self.stored.h[index], "g": self.stored.g[index]}
        for name, channels in both.items():
            check_channels(f"{name} in {self.file}", channels, (scene.vehicles, scene.antennas))
        estimates = np.stack(list(both.values()))
        return Measured(estimates, (np.abs(estimates) ** 2).mean(axis=2))


def _scatter(gain: FloatArray, scene: Scene, rng: np.random.Generator) -> ComplexArray:
    normals = rng.standard_normal((2, scene.vehicles, 2 * scene.antennas))
    return (normals * np.sqrt(gain / 2)[..., None]).view(complex)


def _rician(
    gain: FloatArray,
    k_factor: FloatArray | float,
    cosines: FloatArray,
    scene: Scene,
    rng: np.random.Generator,
) -> Measured:
    """The array lies along x at half a wavelength's spacing: a_n = exp(iπ n cos ψ)."""
    scattered_gain = gain / (1 + k_factor)
    phases = np.pi * np.outer(cosines, np.arange(scene.antennas))
    phases = phases + rng.uniform(0, 2 * np.pi, (2, scene.vehicles, 1))
    direct = np.sqrt(k_factor * scattered_gain)[:, None] * np.exp(1j * phases)
    return Measured(_scatter(scattered_gain, scene, rng), scattered_gain, direct)
