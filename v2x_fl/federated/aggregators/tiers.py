"""Several roadside units, each aggregating its cell over the air, under a cloud."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.common.blas import one_blas_thread
from v2x_fl.common.settings import NonNegative, PositiveCount, Real, Steps
from v2x_fl.federated.aggregators.aircomp import AirComp
from v2x_fl.federated.aggregators.over_the_link import Columns, blinded, idle_columns
from v2x_fl.federated.cloud import Cloud
from v2x_fl.federated.interface import Aggregation, Round, Rows
from v2x_fl.federated.payloads import TwoStepPayload, superpose_with
from v2x_fl.wireless import cells
from v2x_fl.wireless.channels import Channels, MappedTrajectory, Places, no_trajectory, of_vehicles
from v2x_fl.wireless.ledger import Costs, Ledger
from v2x_fl.wireless.link import Link
from v2x_fl.wireless.link_round import LinkRound, MessageLostError
from v2x_fl.wireless.ofdm.medium import Powers
from v2x_fl.wireless.ofdm.moving_round import MovingRound
from v2x_fl.wireless.paths import Multipath


@dataclass(frozen=True)
class _Cell:
    unit: int
    rows: IntArray
    context: Round
    link_round: LinkRound


class Tiers(AirComp):
    """Hierarchical federated averaging (Liu et al., 2020), with UM-AirComp in each cell.

    Each unit keeps a model, and broadcasts it as bits. A vehicle is served by the unit that it
    hears best, and takes its share of the old unit's model along.

    Attributes:
        units: how many there are.
        sites_m: (x, y, z) of each in the world's frame. None plans them along the driven roads.
        band: `shared` by all cells, which then interfere, or `split` evenly among the units.
        cloud_every: rounds from one average of the units' models to the next.
        handover_db: by how much another unit must be louder, for a vehicle to change to it.
    """

    units: Annotated[PositiveCount, Field(le=64)] = 4
    sites_m: tuple[tuple[Real, Real, Real], ...] | None = None
    band: Literal["shared", "split"] = "shared"
    cloud_every: Steps = 3
    handover_db: Annotated[NonNegative, Field(le=100)] = 3.0

    @model_validator(mode="after")
    def _check_tiers(self) -> Self:
        if self.sites_m is not None and len(self.sites_m) != self.units:
            raise ValueError(f"sites_m must have a place for each of the {self.units} units")
        if self.link.downlink == "ideal":
            raise ValueError("the units broadcast bits, which link.downlink=ideal would not bill")
        if not isinstance(self.payload, TwoStepPayload):
            raise ValueError(
                "the cloud works between a round's uplink and its downlink, so the payload must "
                "be a TwoStepPayload. Use payload=update or masked"
            )
        return self

    @one_blas_thread()
    def __call__(self, models: FloatArray, context: Round) -> Aggregation:
        """Hand over, sum in each cell, average in the cloud if it is due, and broadcast."""
        count, link = len(models), self._link_of(context)
        link = link.model_copy(update={"downlink": "digital"})
        channels = [self.channels(self._at_unit(context, unit)) for unit in range(self.units)]
        cloud, columns = Cloud(context, self.units), idle_columns(count)
        everyone: IntArray = np.arange(count)
        bill = [(everyone, self._hand_over(link, channels, cloud, context))]
        present = self._present(context)
        opened = self._open_cells(link, channels, cloud, context, present)
        columns |= {"unit": cloud.serving, "handed_over": cloud.moved.astype(int)}
        if isinstance(channels[0], Multipath):
            columns["void"] = np.zeros(count, int)
        uplinks_s, received = [0.0] * len(opened), np.zeros(count, bool)
        try:
            models, received = self._play(opened, cloud, models, context, columns, uplinks_s)
            cloud.end_round(received)
        except MessageLostError:
            columns["void"][:], columns["took_part"][:] = 1, 0
            cloud.void_round()
        costs = [cell.link_round.costs() for cell in opened]
        columns["best_snr_db"] = np.full(count, None)
        for cell, own in zip(opened, costs, strict=True):
            columns["best_snr_db"][cell.rows] = cell.link_round.best_snr_db
            bill.append((cell.rows, cells.without_time(own)))
        bill.append((everyone, Costs(wire_bits=cloud.wire_bits)))
        if opened:
            bands = self.units if self.band == "split" else 1
            bill.append((everyone, cells.at_once(costs, uplinks_s, bands)))
        for ledger in (context.ledger, total := Ledger(count)):
            for rows, own in bill:
                ledger.among(rows).add(own)
        return Aggregation(models, columns | total.columns(), received)

    def _at_unit(self, context: Round, unit: int) -> Round:
        """With the drive as this unit sees it, and with draws of its own."""

        def drive(driven_s: float) -> Places:
            if not isinstance(town := context.drive, MappedTrajectory):
                return no_trajectory(driven_s)
            if "sites_m" not in context.state:
                context.state["sites_m"] = np.array(self.sites_m or town.plan_sites_m(self.units))
            return town.seen_from(context.state["sites_m"][unit], driven_s)

        seed = int(np.random.SeedSequence([context.seed, unit]).generate_state(1)[0])
        vars(own := copy(context)).update(drive=drive, seed=seed)
        return own

    def _hand_over(
        self, link: Link, channels: Sequence[Channels | Multipath], cloud: Cloud, context: Round
    ) -> Costs:
        if self.units == 1:
            cloud.hand_over(np.zeros(len(context.vehicles), int))
            return Costs()
        loudness, costs = cells.measure_beacons(link, channels, context.rng("beacons"))
        stays = np.arange(self.units)[:, None] == cloud.serving
        cloud.hand_over((loudness * 10 ** (self.handover_db * stays / 10)).argmax(axis=0))
        return costs

    def _open_cells(
        self,
        link: Link,
        channels: Sequence[Channels | Multipath],
        cloud: Cloud,
        context: Round,
        present: BoolArray,
    ) -> list[_Cell]:
        """Those with a vehicle that may send. Each has made its sweep."""
        powers, may_send = Powers.of(link, len(present)), present & (context.weights > 0)

        def cell(unit: int, link_of: Callable[[IntArray], Link]) -> _Cell:
            own = context.subset(rows := np.flatnonzero(cloud.serving == unit), f"unit {unit}")
            vars(own)["state"] = cloud.cell_state(unit)
            part = of_vehicles(channels[unit], rows)
            return _Cell(unit, rows, own, self._link_round(link_of(rows), part, own, present[rows]))

        share = 1 / self.units if self.band == "split" else 1
        apart = partial(cells.with_share_of_band, link, powers, share=share)
        opened = [cell(unit, apart) for unit in np.unique(cloud.serving[may_send]).tolist()]
        if self.band == "split" or len(opened) < 2:
            return opened
        # Those were only for the simulation to learn the beams. The real ones meet interference.
        gains, serving = np.zeros((self.units, len(present))), np.where(may_send, cloud.serving, -1)
        for own in opened:
            beam = own.link_round.beam() if isinstance(own.link_round, MovingRound) else None
            gains[own.unit] = cells.gains_behind(link, channels[own.unit], beam)
        among = partial(cells.with_interference, link, powers, serving, gains)
        return [cell(own.unit, partial(among, own.unit)) for own in opened]

    def _play(
        self,
        opened: Sequence[_Cell],
        cloud: Cloud,
        models: FloatArray,
        context: Round,
        columns: Columns,
        uplinks_s: list[float],
    ) -> tuple[FloatArray, BoolArray]:
        """The fleet's new models, and who received one. Fills `columns` and `uplinks_s`."""
        assert isinstance(self.payload, TwoStepPayload)
        downlinks: list[tuple[_Cell, Callable[[], Rows]]] = []
        for number, cell in enumerate(opened):
            if (link_round := cell.link_round).sending.any():
                own, sent = blinded(cell.context), models[cell.rows[link_round.sending]]
                link_round.broadcast(cloud.first_bits(cell.rows))
                superpose = superpose_with(self.solver, own, link_round)
                downlinks.append((cell, self.payload.uplink(sent, own, link_round, superpose)))
                link_round.finish()
            uplinks_s[number] = link_round.costs().airtime_s
        if context.index % self.cloud_every == 0 or context.is_algorithms:
            cloud.average()
        new, received = models.copy(), np.zeros(len(models), bool)
        for cell, downlink in downlinks:
            parts: dict[str, Any] = idle_columns(len(rows := cell.rows))
            new[rows], received[rows] = self._outcome(
                cell.link_round, downlink(), models[rows], context, parts
            )
            for key, values in parts.items():
                columns.setdefault(key, np.full(len(models), None))[rows] = values
        return new, received
