"""The fleet's model, when only changes to it are sent.

Each vehicle keeps its own `reference` copy and adds what it hears. The server keeps one too. The
copies drift apart through each vehicle's own noise and through missed rounds.
"""

import numpy as np

from v2x_fl.arrays import BoolArray, FloatArray
from v2x_fl.federated.interface import Round
from v2x_fl.federated.parameters import sizes_of
from v2x_fl.wireless.air import Air

_PROBES = 256
_VARIANCE_FLOOR = 0.01  # of a tensor's mean, so that a dead channel's waking is no huge ratio
_RESYNC_BITS = 16
_ENERGY_BITS, _STEPS_PER_OCTAVE = 16, 128


class Changes:
    """Variances change by ratios, so that a small one is not drowned by a large one's noise."""

    def __init__(self, this: Round, present: BoolArray) -> None:
        if "reference" not in this.state:
            this.state["reference"] = np.tile(this.initial, (len(present), 1))
            this.state["server"] = this.initial.copy()
        self._state, self._present = this.state, present
        # An absent vehicle keeps its change for later, so the others' do not stand in for it.
        self._share = float(this.weights[present].sum() / this.weights.sum())
        self._variances = [segment.span for segment in this.layout if segment.kind == "variance"]

    def since_reference(self, models: FloatArray) -> FloatArray:
        reference = self._state["reference"][self._present]
        changes = models - reference
        for span in self._variances:
            changes[:, span] /= _unit(reference[:, span])
        return changes

    def apply(self, heard: FloatArray, at_server: FloatArray) -> None:
        """Add the estimates of the present vehicles' mean change."""
        for vehicle, change in zip(np.flatnonzero(self._present), heard, strict=True):
            self._add(self._state["reference"][vehicle], change)
        self._add(self._state["server"], at_server)

    def _add(self, model: FloatArray, change: FloatArray) -> None:
        step = self._share * change
        for span in self._variances:
            step[span] *= _unit(model[span])
            step[span][model[span] + step[span] <= 0] = 0
        model += step


def reported_rms(sent: FloatArray, this: Round, air: Air) -> FloatArray:
    """Each tensor's rms over the fleet. Vehicles report their energies as 16-bit logarithms."""
    parts = (sent[:, segment.span] for segment in this.layout)
    energies = np.column_stack([np.einsum("km,km->k", x, x, dtype=float) for x in parts])
    air.report(_ENERGY_BITS * len(this.layout))
    air.broadcast(32 * len(this.layout))
    with np.errstate(divide="ignore"):
        energies = 2 ** (np.round(np.log2(energies) * _STEPS_PER_OCTAVE) / _STEPS_PER_OCTAVE)
    return np.sqrt(energies.mean(axis=0) / sizes_of(this.layout))


def bound_drift(this: Round, air: Air, max_drift: float | None, sent_rms: FloatArray) -> FloatArray:
    """The present vehicles' models. If one has drifted too far, the server sends all its own.

    Drift is rms(vehicle's copy − server's) / rms(server's), over the trained parameters. Nobody
    knows it, so the server broadcasts a sample of its values and each vehicle reports an estimate.
    As training settles it can no longer make up for drift, so the bound then falls with the size
    of what is sent, to a tenth of `max_drift`.
    """
    reference, server = this.state["reference"], this.state["server"]
    is_trained, sizes = (
        np.array([s.kind == "parameter" for s in this.layout]),
        sizes_of(this.layout),
    )
    trained = np.repeat(is_trained, sizes)
    rms, resync = _rms(server[trained]) or 1.0, False
    if max_drift is not None:
        probes = this.rng("probes").choice(np.flatnonzero(trained), _PROBES)
        air.broadcast(32 * _PROBES)
        air.report(32)
        differences = reference[:, probes][air.present] - server[probes]
        change = np.sqrt(np.average(sent_rms**2, weights=sizes * is_trained)) / rms
        resync = max(map(_rms, differences)) > np.clip(change, max_drift / 10, max_drift) * rms
    if resync:
        for segment in this.layout:
            server[segment.span] = _rounded(server[segment.span], segment.kind == "variance")
        reference[air.present] = server
        air.broadcast(_RESYNC_BITS * len(server) + 32 * len(this.layout))
    models = reference[air.present]
    air.costs["drift"] = np.array([_rms((model - server)[trained]) for model in models]) / rms
    air.costs["resynced"] = int(resync)
    return models


def _unit(variances: FloatArray) -> FloatArray:
    return variances + _VARIANCE_FLOOR * variances.mean(axis=-1, keepdims=True) + 1e-30


def _rms(values: FloatArray) -> float:
    return float(np.sqrt(np.einsum("m,m", values, values, dtype=float) / len(values)))


def _rounded(values: FloatArray, positive: bool) -> FloatArray:
    """To 16 bits of the tensor's peak."""
    step = np.abs(values).max(initial=0) / (2 ** (_RESYNC_BITS - 1) - 1) or 1.0
    return step * (np.ceil if positive else np.round)(values / step)
