"""Several roadside units in one band: what each vehicle hears of them, and what they cost."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray, IntArray
from v2x_fl.wireless.channels import Channels
from v2x_fl.wireless.hardware import phased
from v2x_fl.wireless.ledger import Costs
from v2x_fl.wireless.link import Link
from v2x_fl.wireless.link_round import with_circuits
from v2x_fl.wireless.ofdm.antenna_array import PlanarArray
from v2x_fl.wireless.ofdm.grid import SYMBOL_S, Grid
from v2x_fl.wireless.ofdm.medium import Medium, Powers
from v2x_fl.wireless.ofdm.sweep import beacon_beam
from v2x_fl.wireless.paths import Multipath

_USES = ("analog_uses", "sweep_uses", "pilot_uses", "guard_uses", "control_uses")


def measure_beacons(
    link: Link, channels: Sequence[Channels | Multipath], rng: np.random.Generator
) -> tuple[FloatArray, Costs]:
    """(units, vehicles) how loud each vehicle finds each unit, and what it took to find out.

    On a moving channel the units send a beacon in turn, and then the vehicles say which they
    choose. A flat channel is known for free.
    """
    flat = [(np.abs(own.h) ** 2).mean(axis=1) for own in channels if isinstance(own, Channels)]
    if flat:
        return np.array(flat), Costs()
    moving = [own.paths for own in channels if isinstance(own, Multipath)]
    count, grid = len(moving[0]), Grid.of(link.bandwidth_hz)
    powers, array = Powers.of(link, count), PlanarArray(link.antennas, link.ofdm.facing_deg)
    wide = phased(beacon_beam(array), link.phase_bits)
    heard = [
        Medium(paths, array, grid, powers.budget, link.ofdm, rng).pilots(
            np.arange(count), wide, np.array([unit])
        )
        for unit, paths in enumerate(moving)
    ]
    symbols = len(moving) + 1 + grid.turns(count)
    costs = Costs(
        channel_uses=symbols * grid.subcarriers,
        airtime_s=symbols * SYMBOL_S,
        energy_j=powers.vehicle_w * SYMBOL_S,
        server_energy_j=len(moving) * powers.unit_w * SYMBOL_S,
        sweep_uses=len(moving) * grid.subcarriers,
        guard_uses=grid.subcarriers,
        control_uses=grid.turns(count) * grid.subcarriers,
    )
    loudness = ((np.abs(np.array(heard)) ** 2).mean(axis=(2, 3)) - 1).clip(0)
    all_on = replace(costs, airtime_s=len(moving) * costs.airtime_s)  # every unit's circuits
    drawn = with_circuits(link, all_on, np.full(count, costs.airtime_s))
    return loudness, replace(drawn, airtime_s=costs.airtime_s)


def gains_behind(
    link: Link, channels: Channels | Multipath, beam: ComplexArray | None
) -> FloatArray:
    """(vehicles,) the true mean power gains between a unit and each vehicle, behind its beam.

    Without a beam it is the gain of one antenna, which any unrelated beam has on average.
    """
    if isinstance(channels, Channels):
        return (np.abs(channels.true_h) ** 2).mean(axis=1)
    array, gains = PlanarArray(link.antennas, link.ofdm.facing_deg), []
    for paths in channels.paths:
        shares = np.ones(len(paths.gain))
        if beam is not None:
            responses = array.responses(*array.along_axes(np.asarray(paths.direction)))
            shares = np.abs(responses @ beam.conj()) ** 2 / np.vdot(beam, beam).real
        gains.append(np.abs(paths.gain) ** 2 @ shares)
    return np.array(gains)


def with_interference(
    link: Link, powers: Powers, serving: IntArray, gains: FloatArray, unit: int, rows: IntArray
) -> Link:
    """One cell's link, with all that the other cells send at full power added to its noise.

    Args:
        serving: (vehicles,) the unit that each sends to, or −1 if it is silent.
        gains: (units, vehicles) behind each unit's beam. 0 for a unit that is silent.
        rows: the cell's vehicles.
    """
    at_unit_w = powers.vehicle_w * gains[unit, (serving >= 0) & (serving != unit)].sum()
    noise_w = powers.vehicle_noise_w + powers.unit_w * np.delete(gains, unit, axis=0).sum(axis=0)
    return _with_noise(link, powers.unit_noise_w + at_unit_w, noise_w[rows])


def with_share_of_band(link: Link, powers: Powers, rows: IntArray, share: float) -> Link:
    """One cell's link, on its own part of the band, which has that part of the noise."""
    narrow = link.model_copy(update={"bandwidth_hz": share * link.bandwidth_hz})
    return _with_noise(narrow, share * powers.unit_noise_w, share * powers.vehicle_noise_w[rows])


def _with_noise(link: Link, unit_w: float, vehicles_w: FloatArray) -> Link:
    unit_dbm, *vehicles_dbm = (10 * np.log10([unit_w, *vehicles_w]) + 30).tolist()
    noise = {"server_noise_dbm": unit_dbm, "vehicle_noise_dbm": tuple(vehicles_dbm)}
    return link.model_copy(update=noise)


def at_once(cells: Sequence[Costs], uplinks_s: Sequence[float], bands: int) -> Costs:
    """The airtime and resource elements of cells that work at the same time.

    All end their uplinks before any begins its downlink, so each part lasts as long as the slowest.

    Args:
        bands: 1 where they share the band, and else the parts that it is split into.
    """
    downlinks_s = [own.airtime_s - up_s for own, up_s in zip(cells, uplinks_s, strict=True)]
    airtime_s, longest = max(uplinks_s) + max(downlinks_s), max(cells, key=lambda c: c.airtime_s)
    counted = cells if bands > 1 else [longest]
    return Costs(
        channel_uses=bands * airtime_s * longest.channel_uses / (longest.airtime_s or 1),
        airtime_s=airtime_s,
        **{
            key: sum(getattr(own, key) for own in counted)
            for key in _USES
            if getattr(longest, key) is not None
        },
    )


def without_time(costs: Costs) -> Costs:
    """A cell's bits and energy, which add up over the cells as their airtimes do not."""
    return replace(costs, channel_uses=0.0, airtime_s=0.0, **dict.fromkeys(_USES))  # type: ignore[arg-type]
