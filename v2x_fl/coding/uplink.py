"""Devices send one tensor in turn, and the server decodes their bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from v2x_fl.coding import modulo
from v2x_fl.coding.quantiser import decode, dequantise, draw_dither, encode, quantise
from v2x_fl.coding.source import Source
from v2x_fl.coding.sum_rate import least_sum_rate
from v2x_fl.common.arrays import FloatArray, IntArray

RELATIVE_ERROR = 0.04  # a usual Δ²/12, over the mean square of the values
_PILOT = 512  # values sent in full, from which the server sees whether the modulo code pays
_CHOICE_BYTES = 2  # its answer: the modulus and the block size


@dataclass(frozen=True)
class Delivery:
    """The server's estimate of one tensor, and the bytes that it took.

    Attributes:
        estimate: (values,) float32.
        uplink_bytes: (K,) from each device, with headers, checksums and resends.
        feedback_bytes: from the server.
        modulo_values: (K,) how many values each device sent by the modulo code.
    """

    estimate: FloatArray
    uplink_bytes: IntArray
    feedback_bytes: int
    modulo_values: IntArray


def deliver_mean(
    values: FloatArray,
    weights: FloatArray,
    steps: FloatArray,
    rngs: Sequence[np.random.Generator],
    use_modulo: bool = True,
) -> Delivery:
    """Quantise, entropy-code and decode each device's values, and form their weighted sum.

    The estimate of Σ_k weight_k x_k is unbiased, with error variance Σ_k weight_k² Δ_k²/12.

    Args:
        values: (K, values) float32; row k is x_k.
        weights: (K,). A device of weight 0 sends nothing.
        steps: (K,) Δ_k, of each quantiser.
        rngs: each device's dither, which the server draws too.
        use_modulo: code against what the server has so far, where that saves bits.
    """
    estimate = np.zeros(values.shape[1], np.float32)
    sent, by_modulo, feedback = np.zeros(len(values), int), np.zeros(len(values), int), 0
    # The best views go first, so that the others have a good guess to be resolved against.
    for turn, k in enumerate(k for k in np.argsort(-weights, kind="stable") if weights[k]):
        dither, step = draw_dither(len(estimate), rngs[k]), float(steps[k])
        uplink = _DeviceUplink(quantise(values[k], step, dither), dither)
        if use_modulo and turn and len(estimate) >= 8 * _PILOT:
            by_modulo[k] = uplink.send_against(estimate / step)
        else:
            uplink.send_in_full(slice(None))
        estimate += np.float32(weights[k]) * dequantise(uplink.decoded, step, dither)
        sent[k], feedback = uplink.uplink_bytes, feedback + uplink.feedback_bytes
    return Delivery(estimate, sent, feedback, by_modulo)


def deliver_gradient(
    views: FloatArray,
    source: Source,
    distortion: float,
    rngs: Sequence[np.random.Generator],
    use_modulo: bool = True,
) -> Delivery:
    """Estimate a gradient from (K, values) noisy views by a real code, for a source of one group.

    Steps meet the region's test channel, q_k = 1/(σ_k² + Δ_k²/12), and the weights are q_k D_p.
    """
    (q,), (noise_var,) = least_sum_rate(source, distortion).precisions, source.noise_var
    steps = np.sqrt(12 * (1 / np.where(q > 0, q, 1 / noise_var) - noise_var).clip(0))
    return deliver_mean(views, q / q.sum(), steps, rngs, use_modulo)


class _DeviceUplink:
    """One device's transmission of one tensor. The server fills `decoded` from bytes alone."""

    def __init__(self, indices: IntArray, dither: FloatArray) -> None:
        self._indices, self._dither, self.decoded = indices, dither, np.empty_like(indices)
        self.uplink_bytes = self.feedback_bytes = 0

    def send_in_full(self, places: slice | IntArray) -> None:
        """Entropy-code and decode the indices at these places, without side information."""
        message = encode(self._indices[places], self._dither[places])
        self.decoded[places] = decode(message, self._dither[places])
        self.uplink_bytes += len(message)

    def send_against(self, known: FloatArray) -> int:
        """Send by the modulo code if a pilot shows that it pays. Returns how many values went so.

        Args:
            known: what the server has so far, in quantiser steps.
        """
        pilot = np.linspace(0, len(known) - 1, _PILOT).astype(int)
        self.send_in_full(pilot)
        seen = self.decoded[pilot] - self._dither[pilot]
        gain = float(seen @ known[pilot] / (known[pilot] @ known[pilot] + 1e-30))
        plain_bits = math.log2(2 * math.pi * math.e * max(seen.var(), 1 / 12)) / 2
        code = modulo.choose(seen - gain * known[pilot], plain_bits)
        self.feedback_bytes += _CHOICE_BYTES
        rest = np.delete(np.arange(len(known)), pilot)
        if code is None:
            self.send_in_full(rest)
            return 0
        message = code.encode(self._indices[rest])
        self.decoded[rest], wrong = code.decode(message, (gain * known + self._dither)[rest])
        self.uplink_bytes += len(message)
        self.feedback_bytes += len(np.packbits(wrong))
        if wrong.any():
            self.send_in_full(rest[np.repeat(wrong, code.block)[: len(rest)]])
        return len(rest)
