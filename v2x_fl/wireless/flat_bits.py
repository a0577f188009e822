"""What bits cost on flat channels, through the same phase shifters that analog values use."""

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray
from v2x_fl.wireless import shannon
from v2x_fl.wireless.hardware import phased
from v2x_fl.wireless.link import Link, Problem
from v2x_fl.wireless.solvers.agp import Agp, downlink_rows


def uplink_uses(
    link: Link, estimated: Problem, true: Problem, bits: FloatArray
) -> tuple[float, FloatArray]:
    """The channel uses that it takes to send `bits`, (K,), to the server: in all, and (K,) each.

    Vehicles take turns, each at full power behind the beam that matches its estimated channel.
    """
    if link.digital.bound:
        return shannon.shortest_uplink(true, bits)
    matched = np.exp(1j * np.angle(estimated.h)) if link.rf_chains == 1 else estimated.h
    gains = np.array([_gains(link, beam, h) for beam, h in zip(matched, true.h, strict=True)])
    uses = bits / link.digital.bits_per_use(true.power_w / true.server_noise_w * gains)
    return float(uses.sum()), uses


def downlink_uses(
    link: Link, estimated: Problem, true: Problem, bits: float, server_power_w: float
) -> float:
    """The channel uses of one broadcast through AGP's beam, at the weakest listener's rate."""
    if link.digital.bound:
        return shannon.downlink_uses(true, bits, server_power_w)
    design = Agp().unit_beam if link.rf_chains == 1 else Agp().max_min_beam
    gains = _gains(link, design(downlink_rows(estimated)), downlink_rows(true))
    return float(bits / link.digital.bits_per_use(server_power_w * gains).min())


def _gains(link: Link, beam: ComplexArray, channels: ComplexArray) -> FloatArray:
    """|xᴴh|² / ‖x‖², x being the beam as the hardware makes it."""
    beam = phased(beam, link.phase_bits, link.rf_chains)
    return np.abs(channels @ beam.conj()) ** 2 / np.vdot(beam, beam).real
