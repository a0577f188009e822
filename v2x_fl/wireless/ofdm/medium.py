"""What happens between the two ends: amplifiers, oscillators, paths and noise.

This is the only code of the link that holds the true channel. It takes what is sent, and gives
back what is received.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import erfc

from v2x_fl.common.arrays import ComplexArray, FloatArray, IntArray, kernel
from v2x_fl.wireless.link import Link
from v2x_fl.wireless.link_round import BROADCAST_W
from v2x_fl.wireless.ofdm.antenna_array import PlanarArray
from v2x_fl.wireless.ofdm.grid import SPACING_HZ, SYMBOL_S, Grid, Received
from v2x_fl.wireless.ofdm.settings import Ofdm
from v2x_fl.wireless.paths import Paths

_EVERY = 6  # subcarriers, at which a digital message's information is summed


class Budget(NamedTuple):
    """Transmit power over noise power, which both ends know of their hardware.

    Attributes:
        uplink: P₀ / σ_b².
        downlink: (vehicles,) the server's power over each σ_k².
    """

    uplink: float
    downlink: FloatArray


class _Taps(NamedTuple):
    """One vehicle's paths, sorted by delay. Those of equal delay make one tap."""

    paths: Paths
    tap: IntArray  # (P,)
    responses: ComplexArray  # (P, N)
    spectra: dict[bool, ComplexArray]  # (taps, subcarriers), by whether it is the uplink


class Powers(NamedTuple):
    """A link's limits and noise in watts, for a whole fleet."""

    vehicle_w: float
    unit_w: float
    unit_noise_w: float
    vehicle_noise_w: FloatArray  # (vehicles,)

    @classmethod
    def of(cls, link: Link, vehicles: int) -> "Powers":
        own = link.problem(*np.ones((2, vehicles, link.antennas)))
        unit_w = own.server_power_w or BROADCAST_W
        return cls(own.power_w, unit_w, own.server_noise_w, own.vehicle_noise_w)

    @property
    def budget(self) -> Budget:
        return Budget(self.vehicle_w / self.unit_noise_w, self.unit_w / self.vehicle_noise_w)


class Medium:
    """One round's true channels. A symbol of mean power 1 is sent at the sender's power limit.

    Vehicle k's oscillator and clock add the phase θ = φ + 2π (ε t − δ f) on the uplink, and −θ on
    the downlink. So a downlink pilot alone leaves 2θ unknown.

    Attributes:
        vehicle_energy: (vehicles,) radiated so far, in symbols at full power.
        server_energy: the same of the server.
    """

    def __init__(
        self,
        paths: Sequence[Paths],
        array: PlanarArray,
        grid: Grid,
        budget: Budget,
        settings: Ofdm,
        rng: np.random.Generator,
    ) -> None:
        self._grid, self._budget, self._settings, self._rng = grid, budget, settings, rng
        self._phase_rad = rng.uniform(0, 2 * np.pi, len(paths))
        self._offset_hz = rng.normal(0, settings.frequency_offset_hz, len(paths))
        offsets_s = rng.normal(0, 1e-9 * settings.timing_offset_ns, len(paths))
        self._taps = [_taps(*own, array, grid) for own in zip(paths, offsets_s, strict=True)]
        self._through: dict[int, tuple[ComplexArray, ComplexArray]] = {}
        self.vehicle_energy, self.server_energy = np.zeros(len(paths)), 0.0

    def sound(
        self,
        combs: Mapping[int, IntArray],
        powers: FloatArray,
        beams: ComplexArray,
        symbols: IntArray,
    ) -> Received:
        """(vehicles, beams, comb) as these vehicles send pilots, and each beam takes one symbol.

        A path that is shifted by ν leaks (ν / Δf)² / m² of its power m subcarriers away. That is
        little, but a near vehicle can be 50 dB louder than a far one.

        Args:
            powers: (fleet,) the share of its limit at which each sends.
        """
        signals, leaking = [], []
        for k, comb in combs.items():
            taps, boost = self._taps[k], powers[k] * self._grid.subcarriers / len(comb)
            shifts_hz = taps.paths.doppler_hz + self._offset_hz[k]
            turns = np.exp(2j * np.pi * SYMBOL_S * np.outer(symbols, shifts_hz))
            gains = np.sqrt(boost) * turns * self._gains(k, beams, True)
            signals.append(gains @ taps.spectra[True][:, comb][taps.tap])
            leaking.append(np.abs(gains) ** 2 @ (shifts_hz / SPACING_HZ) ** 2)
            self.vehicle_energy[k] += powers[k] * len(np.unique(symbols))
        middles = np.array([comb[len(comb) // 2] for comb in combs.values()])
        apart = np.abs(middles[:, None, None] - np.array(list(combs.values())))
        leaked = np.where(apart > 0, 1 / apart.clip(1) ** 2, 0).sum(axis=2) @ np.array(leaking)
        noise = self.with_noise(np.zeros_like(signals))
        return Received(np.array(signals) + np.sqrt(1 + leaked)[..., None] * noise)

    def pilot_on_comb(
        self, k: int, beam: ComplexArray, symbol: int, comb: IntArray, pilot: ComplexArray
    ) -> Received:
        """(comb,) behind the beam, as vehicle k sends a pilot with these phases at full power."""
        self.vehicle_energy[k] += 1
        sent = np.sqrt(self._grid.subcarriers / len(comb)) * np.exp(1j * np.angle(pilot))
        return self.with_noise(sent * self._response(k, beam, np.array([symbol]), True)[0, comb])

    def pilots(self, listeners: IntArray, beam: ComplexArray, symbols: IntArray) -> list[Received]:
        """(symbols, subcarriers) at each listener, as the server sends pilots through the beam."""
        self.server_energy += len(symbols)
        return [self.with_noise(self._response(k, beam, symbols, False)) for k in listeners]

    def add_uplink(
        self, total: ComplexArray, k: int, beam: ComplexArray, symbols: IntArray, sent: ComplexArray
    ) -> None:
        """Add vehicle k's (symbols, subcarriers) to what arrives behind the beam."""
        radiated, energy = self._amplify(sent)
        self.vehicle_energy[k] += energy
        radiated *= self._response(k, beam, symbols, True)
        total += radiated

    def downlink(
        self, listeners: IntArray, beam: ComplexArray, symbols: IntArray, sent: ComplexArray
    ) -> list[Received]:
        """(symbols, subcarriers) at each listener, as the server sends these through the beam."""
        radiated, energy = self._amplify(sent)
        self.server_energy += energy
        return [
            self.with_noise(radiated * self._response(k, beam, symbols, False)) for k in listeners
        ]

    def with_noise(self, signal: ComplexArray) -> Received:
        """The signal as its receiver gets it."""
        noise = self._rng.standard_normal((*signal.shape[:-1], 2 * signal.shape[-1]), np.float32)
        noise *= np.float32(np.sqrt(0.5))
        received = noise.view(np.complex64)
        received += signal
        return Received(received)

    def carry_bits(
        self, vehicles: IntArray, beam: ComplexArray, symbols: IntArray, uplink: bool
    ) -> Iterator[FloatArray]:
        """At each vehicle's other end, the SNR in the resource elements of a digital transmission.

        It is sent at full power. Clipping adds to the noise.
        """
        self.vehicle_energy[vehicles] += uplink * len(symbols)
        self.server_energy += (not uplink) * len(symbols)
        gain, distortion = _clipped(10 ** (self._settings.backoff_db / 20))
        snrs = (np.abs(self._response(k, beam, symbols, uplink, _EVERY)) ** 2 for k in vehicles)
        return (gain * snr / (1 + distortion * snr) for snr in snrs)

    def _gains(self, k: int, beams: ComplexArray, uplink: bool) -> ComplexArray:
        """(…, P) each path's amplitude over the noise, behind these (…, N) beams."""
        taps, budget = self._taps[k], self._budget
        scale = np.sqrt(budget.uplink if uplink else budget.downlink[k])
        units = beams.conj() / np.linalg.norm(beams, axis=-1, keepdims=True)
        turn = np.exp((1j if uplink else -1j) * self._phase_rad[k])
        return scale * turn * taps.paths.gain * (units.astype(np.complex64) @ taps.responses.T)

    def _response(
        self, k: int, beam: ComplexArray, symbols: IntArray, uplink: bool, every: int = 1
    ) -> ComplexArray:
        """(symbols, subcarriers) z(t, f) = wᴴh(t, f) / ‖w‖, over the noise."""
        taps, key = self._taps[k], 2 * k + uplink
        if key not in self._through or self._through[key][0] is not beam:
            self._through[key] = beam, self._gains(k, beam, uplink)
        shifts_hz = taps.paths.doppler_hz + (1 if uplink else -1) * self._offset_hz[k]
        steps_rad, spectra = 2 * np.pi * SYMBOL_S * shifts_hz, taps.spectra[uplink]
        sums = _sum_paths(self._through[key][1], steps_rad, taps.tap, len(spectra), symbols)
        return sums @ np.ascontiguousarray(spectra[:, every // 2 :: every])

    def _amplify(self, sent: ComplexArray) -> tuple[ComplexArray, float]:
        samples = fft.ifft(sent, norm="ortho")
        energy = _limit(samples, np.float32(10 ** (self._settings.backoff_db / 10)))
        return fft.fft(samples, norm="ortho", overwrite_x=True), energy


def _taps(paths: Paths, offset_s: float, array: PlanarArray, grid: Grid) -> _Taps:
    order = np.argsort(paths.delay_s, kind="stable")
    paths = Paths._make(np.asarray(values)[order] for values in paths)
    delays_s, tap = np.unique(paths.delay_s, return_inverse=True)
    if len(tap):  # the clock follows the strongest tap, to within the offset
        delays_s = delays_s - delays_s[np.bincount(tap, np.abs(paths.gain) ** 2).argmax()]
    spectra = {
        uplink: np.exp(-2j * np.pi * np.outer(delays_s + late_s, grid.frequencies_hz))
        for uplink, late_s in ((True, offset_s), (False, -offset_s))
    }
    responses = array.responses(*array.along_axes(paths.direction)).astype(np.complex64)
    return _Taps(paths, tap, responses, {up: s.astype(np.complex64) for up, s in spectra.items()})


def _clipped(amplitude: float) -> tuple[float, float]:
    """Bussgang's power gain and distortion, of a unit complex Gaussian that is clipped here."""
    power = -np.expm1(-(amplitude**2))
    gain = (power + np.sqrt(np.pi) / 2 * amplitude * erfc(amplitude)) ** 2
    return float(gain), max(float(power - gain), 0.0)


@kernel
def _sum_paths(
    gains: ComplexArray, steps_rad: FloatArray, tap: IntArray, taps: int, symbols: IntArray
) -> ComplexArray:
    """(symbols, taps) Σ gain × exp(i step × symbol) over each tap's paths. Symbols must rise."""
    sums = np.zeros((len(symbols), taps), np.complex64)
    turns, now = np.exp(1j * steps_rad), symbols[0]
    values = gains * np.exp(1j * steps_rad * now)
    for row, symbol in enumerate(symbols):
        for _ in range(symbol - now):
            values *= turns
        now, total = symbol, 0j
        for p in range(len(tap)):
            total += values[p]
            if p + 1 == len(tap) or tap[p + 1] != tap[p]:
                sums[row, tap[p]], total = total, 0j
    return sums


@kernel
def _limit(samples: ComplexArray, peak: np.float32) -> float:
    """Turn each symbol down to a mean power of 1 at most, then clip it. Returns their energy."""
    energy = 0.0
    for symbol in samples:
        power = 0.0
        for x in symbol:
            power += x.real * x.real + x.imag * x.imag
        gain = np.float32(min(1.0, len(symbol) / power))
        amplitude, power = np.sqrt(gain), power * float(gain)
        for n, x in enumerate(symbol):
            over = gain * (x.real * x.real + x.imag * x.imag) / peak
            scale = amplitude
            if over > 1:
                scale, power = scale / np.sqrt(over), power - (over - 1) * peak
            symbol[n] = complex(x.real * scale, x.imag * scale)
        energy += power / len(symbol)
    return energy
