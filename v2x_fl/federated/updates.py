"""The fleet's model, when only changes to it are sent.

Each vehicle keeps its own `reference` copy and adds what it receives. The server keeps one too.
The copies drift apart through each vehicle's own noise and through missed rounds.
"""

from collections.abc import Sequence

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.federated.interface import Namespace, Round, Rows
from v2x_fl.federated.layout import Segment, sizes_of
from v2x_fl.wireless.link_round import LinkRound
from v2x_fl.wireless.transmission import energy

STEP_STATE = "step/"  # begins the names of the algorithm's arrays in an aggregator's state
_PROBES = 256
_VARIANCE_FLOOR = 0.01  # of a tensor's mean, so that a dead channel's waking is no huge ratio
_RESYNC_BITS = 16
_ENERGY_BITS, _STEPS_PER_OCTAVE = 16, 128


class Changes:
    """Turns one round's models into updates, and adds the received mean back to each copy.

    Batch norm's variances change by ratios, so that a small one is not drowned by a large one's
    noise.

    Args:
        patience: a vehicle that returns with the change of m rounds sends patience / m of it, if
            that is less than all. After long alone, most of it is what the fleet has learned too.
    """

    def __init__(self, context: Round, link_round: LinkRound, patience: int | None = None) -> None:
        sending = link_round.sending
        if "reference" not in context.state:
            context.state["reference"] = np.tile(context.initial, (len(sending), 1))
            context.state["server"] = context.initial.copy()
            if not context.is_initial_known:
                context.state["lacks first"] = np.ones(len(sending))
        if (due := context.state.get("lacks first", 0) * link_round.connected > 0).any():
            link_round.broadcast(32 * len(context.initial), due)
            context.state["lacks first"] = context.state["lacks first"] * ~due
        self._state, self._sending = context.state, sending
        # An absent vehicle may send its change later, so the others' do not stand in for it.
        self._share = float(context.weights[sending].sum() / context.weights.sum())
        self._link_round, self._server_step = link_round, context.server_step
        # The rounds in a row that each has missed, and those of them that it trained in.
        self.missed, unsent = context.state.get("missed", np.zeros((2, len(sending))))
        if link_round.can_miss:
            counts = np.array([self.missed + 1, unsent + (context.weights > 0)])
            context.state["missed"] = counts * ~link_round.connected
        self._sent_shares = np.minimum((patience or np.inf) / (unsent[sending] + 1), 1)
        self._variances = [segment.span for segment in context.layout if segment.kind == "variance"]

    def since_reference(self, models: FloatArray) -> FloatArray:
        """Each sender's model less its reference copy, in place in (senders, parameters)."""
        references = rows_of(self._state["reference"], self._sending)
        for model, reference, share in zip(models, references, self._sent_shares, strict=True):
            model -= reference
            if share < 1:
                model *= np.float32(share)
            for span in self._variances:
                model[span] /= _unit(reference[span])
        return models

    def apply(self, vehicles: BoolArray, received: Rows, at_server: FloatArray) -> None:
        """Add these vehicles' estimates of the senders' mean change, and the server's."""
        if self._link_round.can_miss:
            # The senders' share, which also says whether anyone is absent.
            self._link_round.broadcast(32, control=True)
        for k, change in zip(np.flatnonzero(vehicles), received, strict=True):
            self._add(self._state["reference"][k], change, str(k))
        self.apply_at_server(at_server)

    def apply_at_server(self, at_server: FloatArray) -> None:
        """Add the server's estimate to its own copy alone."""
        self._add(self._state["server"], at_server, "server")

    def _add(self, model: FloatArray, change: FloatArray, owner: str) -> None:
        step = self._share * change
        if self._server_step:
            self._server_step(step, Namespace(self._state, f"{STEP_STATE}{owner}/"))
        for span in self._variances:
            step[span] *= _unit(model[span])
            step[span][model[span] + step[span] <= 0] = 0
        model += step


def rows_of(matrix: FloatArray, vehicles: BoolArray) -> list[FloatArray]:
    """The rows of this mask as views, so that changing them changes the matrix."""
    return [matrix[k] for k in np.flatnonzero(vehicles)]


def reported_rms(
    sent: FloatArray, layout: Sequence[Segment], link_round: LinkRound, more_bits: int = 0
) -> FloatArray:
    """(tensors,) the rms of each tensor of the senders' updates, as the server learns it.

    Vehicles report their energies as 16-bit logarithms, and those bits are counted.

    Args:
        more_bits: of side information, to go with the report and with the answer.
    """
    energies = np.column_stack([energy(sent[:, segment.span]) for segment in layout])
    link_round.send_uplink_bits(_ENERGY_BITS * len(layout) + more_bits, control=True)
    link_round.broadcast(32 * len(layout) + more_bits, control=True)
    with np.errstate(divide="ignore"):
        energies = 2 ** (np.round(np.log2(energies) * _STEPS_PER_OCTAVE) / _STEPS_PER_OCTAVE)
    return np.sqrt(energies.mean(axis=0) / sizes_of(layout))


def bound_drift(
    context: Round,
    link_round: LinkRound,
    max_drift: float | None,
    sent_rms: FloatArray,
    resync: bool = False,
) -> Rows:
    """The connected vehicles' models, reset to the server's if any has drifted too far from it.

    Drift is rms(vehicle's copy − server's) / rms(server's), over the trained parameters. Nobody
    knows it, so the server broadcasts a sample of its values and each vehicle reports an estimate.
    As training settles it can no longer make up for drift, so the bound then falls with the size
    of what is sent, to a tenth of `max_drift`.
    """
    reference, server = context.state["reference"], context.state["server"]
    sizes = sizes_of(context.layout) * [segment.kind == "parameter" for segment in context.layout]
    rms = _trained_rms(server, context) or 1.0
    if max_drift is not None and not resync:
        picks, ends = context.rng("probes").integers(sizes.sum(), size=_PROBES), sizes.cumsum()
        skipped = np.array([segment.span.stop for segment in context.layout]) - ends
        probes = picks + skipped[np.searchsorted(ends, picks, "right")]
        link_round.broadcast(32 * _PROBES, control=True)
        link_round.send_uplink_bits(32, listeners_too=True, control=True)
        estimates = np.sqrt(
            energy(reference[:, probes][link_round.connected] - server[probes]) / _PROBES
        )
        change = np.sqrt(np.average(sent_rms**2, weights=sizes)) / rms
        resync = estimates.max() > np.clip(change, max_drift / 10, max_drift) * rms
    if resync:
        broadcast_model(server, context, link_round)
        reference[link_round.connected] = server
    models = rows_of(reference, link_round.connected)
    drifts = [0.0 if resync else _trained_rms(model - server, context) for model in models]
    link_round.columns |= {"drift": np.array(drifts) / rms, "resynced": int(resync)}
    return models


def broadcast_model(model: FloatArray, context: Round, link_round: LinkRound) -> None:
    """Count the bits of sending a model to all, and round it in place as they receive it.

    Each tensor is quantised to 16 bits of its peak.
    """
    for _, kind, span in context.layout:
        step = np.abs(model[span]).max() / (2 ** (_RESYNC_BITS - 1) - 1) or 1.0
        model[span] = step * (np.ceil if kind == "variance" else np.round)(model[span] / step)
    link_round.broadcast(_RESYNC_BITS * len(model) + 32 * len(context.layout))


def _unit(variances: FloatArray) -> FloatArray:
    return variances + _VARIANCE_FLOOR * variances.mean() + 1e-30


def _trained_rms(model: FloatArray, context: Round) -> float:
    parts = [model[None, span] for _, kind, span in context.layout if kind == "parameter"]
    return float(np.sqrt(sum(energy(part)[0] for part in parts) / sum(p.size for p in parts)))
