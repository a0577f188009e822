"""The channel of a moving vehicle, as a list of propagation paths."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray
from v2x_fl.errors import UserError

LIGHT_MPS = 299_792_458


class Paths(NamedTuple):
    """The P paths between one vehicle and the server, the same in both directions.

    At time t and frequency f from the carrier, with s_p the array's response to a direction,

        h(t, f) = Σ_p a_p exp(2πi ν_p t) exp(−2πi f τ_p) s_p.

    Attributes:
        gain: (P,) a_p, complex amplitudes at one antenna, with the path loss.
        delay_s: (P,) τ_p. Only their differences count.
        doppler_hz: (P,) ν_p.
        direction: (P, 3) unit vectors from the server along each path, in the world's frame.
    """

    gain: ComplexArray
    delay_s: FloatArray
    doppler_hz: FloatArray
    direction: FloatArray


class Multipath(NamedTuple):
    """One round's true channels of a moving fleet. The two ends learn of them only by pilots.

    Attributes:
        paths: for each vehicle. One that has none is out of reach.
        top_doppler_hz: (K,) the largest shift that each vehicle should expect, such as its own
            speed over the wavelength.
    """

    paths: Sequence[Paths]
    top_doppler_hz: FloatArray


def check_multipath(multipath: Multipath, vehicles: int) -> None:
    """Refuse paths of the wrong shapes, or with NaN or infinity."""
    if len(multipath.paths) != vehicles or np.shape(multipath.top_doppler_hz) != (vehicles,):
        raise UserError(f"Multipath needs paths and a top_doppler_hz for each of {vehicles}.")
    for number, paths in enumerate(multipath.paths):
        count = np.size(paths.gain)
        if [np.shape(values) for values in paths] != [(count,)] * 3 + [(count, 3)]:
            fault = "must be arrays of shapes (P,), (P,), (P,) and (P, 3)"
        elif not all(np.isfinite(v).all() for v in (*paths, multipath.top_doppler_hz[number])):
            fault = "hold NaN or infinity"
        elif not np.allclose(np.linalg.norm(paths.direction, axis=1), 1, atol=1e-3):
            fault = "have directions that are not unit vectors"
        elif (np.abs(paths.gain) > 1).any():
            fault = "have a gain above 1. Give amplitudes, not decibels"
        else:
            continue
        raise UserError(f"The paths of vehicle {number} (from 0) {fault}.")


def unit_vectors(azimuth_rad: FloatArray, zenith_rad: FloatArray) -> FloatArray:
    """(…, 3) from azimuths, anticlockwise from x, and angles down from z."""
    level = np.sin(zenith_rad)
    return np.stack(
        [level * np.cos(azimuth_rad), level * np.sin(azimuth_rad), np.cos(zenith_rad)], axis=-1
    )
