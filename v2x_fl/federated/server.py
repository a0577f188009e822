"""The fleet's models as rows of one matrix, and their aggregation from round to round."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.common.seeding import generator
from v2x_fl.errors import DivergedError, UserError
from v2x_fl.federated.algorithms import Algorithm
from v2x_fl.federated.interface import Aggregation, Aggregator, Round
from v2x_fl.federated.layout import Segment, packed
from v2x_fl.federated.server_step import ServerStep
from v2x_fl.wireless.channels import Trajectory, no_trajectory
from v2x_fl.wireless.ledger import Costs

_LARGEST = 1e15  # past this, sums of squares overflow in float32
Columns = dict[str, float | None]


class Server:
    """Holds the fleet's models, samples vehicles, and applies the aggregator and algorithm."""

    def __init__(
        self,
        aggregator: Aggregator,
        initial: FloatArray,
        layout: Sequence[Segment],
        names: Sequence[str],
        samples: Sequence[float],
        *,
        seed: int,
        algorithm: Algorithm | None = None,
        drive: Trajectory = no_trajectory,
        vehicles_per_round: int | None = None,
        rounds: int | None = None,
    ) -> None:
        self._samples = amounts = np.array(samples, float)
        if amounts.shape != (len(names),) or not 0 < amounts.min() <= amounts.max() < np.inf:
            raise UserError("Give a number of samples above 0 for each model.")
        if (vehicles_per_round or 0) > len(names):
            raise UserError(
                f"vehicles_per_round={vehicles_per_round}, but the fleet has {len(names)}."
            )
        self.aggregator, self.layout, self.names = aggregator, layout, names
        self._initial, self._seed, self._drive, self._rounds = initial, seed, drive, rounds
        self._vehicles_per_round, self.is_initial_known = vehicles_per_round or len(names), True
        self.models = np.tile(initial, (len(names), 1))
        self.state: dict[str, FloatArray] = {}  # the aggregator's
        self.algorithm_state: dict[str, FloatArray] = {}
        self.vehicle_states: list[dict[str, FloatArray]] = [{} for _ in names]  # the algorithm's
        self.received: BoolArray = np.zeros(len(names), bool)  # a model, in the last round
        self._algorithm, self.rounds_done = algorithm, 0

    def round(self, index: int, amounts: FloatArray | None = None) -> Round:
        """A new sample of the fleet shares the weight. The others have none."""
        if amounts is None:
            order = generator(self._seed, "sampling", index).permutation(len(self.names))
            amounts = np.where(order < self._vehicles_per_round, self._samples, 0)
        weights = amounts / amounts.sum()
        run = self._initial, self._drive, self._rounds
        return Round(
            index,
            self._seed,
            self.names,
            weights,
            self.layout,
            self.state,
            *run,
            self.is_initial_known,
        )

    def start_from(self, number: int, model: FloatArray) -> None:
        """Before the first round, give one vehicle a model of its own."""
        self.models[number] = model
        self.is_initial_known &= np.array_equal(model, self._initial)

    def aggregate(
        self, instead: Aggregator | None = None, amounts: FloatArray | None = None
    ) -> list[Columns]:
        """Replace `models` by what the vehicles receive. Returns their columns of rounds.csv.

        Args:
            instead: an aggregator for this round alone, without the algorithm's `exchange`.
            amounts: each vehicle's samples in this round, where another program has sampled them.
        """
        self._require_sane(
            "local training. Either the learning rate is too high, or the link's errors "
            "(mse_realised) have ruined it"
        )
        context, shape = self.round(self.rounds_done + 1, amounts), self.models.shape
        step = None
        if self._algorithm and self._algorithm.has_server_step:
            is_idle = not (self.is_initial_known or self.rounds_done)
            vars(context)["server_step"] = step = ServerStep(self._algorithm, self.layout, is_idle)
        result = _checked(instead or self.aggregator, self.models, context)
        variances = [(s, self.models[:, s].copy()) for _, k, s in self.layout if k == "variance"]
        del self.models  # before the next copy of the fleet is made
        # A copy, because the aggregator may have kept the array, or made all its rows one.
        self.models = np.array(result.models, np.float32, order="C")
        self._require_sane("aggregation. Check the link and the solver")
        # Noise can make a variance negative, and the model would then predict NaN. The vehicle can
        # see that such a value is wrong, and keeps its own.
        for span, own in variances:
            np.copyto(self.models[:, span], own, where=self.models[:, span] <= 0)
        self.received = _received(result)
        if step:
            step.finish(self.models, self.received, self._initial, self.algorithm_state)
            self._require_sane("the algorithm's server step")
        costs = dict(result.costs)
        if self._algorithm and not instead:
            average = partial(self._average, self.aggregator, context, costs)
            share = self._samples[context.weights > 0].sum() / self._samples.sum()
            self._algorithm.exchange(self.vehicle_states, average, float(share))
        self.rounds_done += 1
        # An aggregator that calls ours is billed for them, whatever it passes on of their columns.
        for key, billed in context.ledger.columns().items():
            costs[key] = np.fmax(billed, np.array(costs.get(key, 0), float))
        columns = {key: np.broadcast_to(cost, shape[0]).tolist() for key, cost in costs.items()}
        return [{key: column[k] for key, column in columns.items()} for k in range(shape[0])]

    def _average(
        self, aggregator: Aggregator, context: Round, costs: dict[str, Any], rows: FloatArray
    ) -> tuple[FloatArray, BoolArray]:
        """An algorithm's own vectors. Adds what the aggregator reports of them to `costs`."""
        part = context.subset(range(len(rows)), "algorithm")
        layout = packed([segment for segment in self.layout if segment.kind == "parameter"])
        if rows.shape != (shape := (len(self.names), layout[-1].span.stop)):
            raise UserError(f"An algorithm may average the shape {shape}, not {rows.shape}.")
        vars(part).update(layout=layout, initial=np.zeros(shape[1], np.float32))
        vars(part).update(is_initial_known=True, is_algorithms=True, server_step=None)
        result = _checked(aggregator, rows.astype(np.float32, copy=False), part)
        for key in result.costs.keys() & Costs.__annotations__.keys():
            costs[key] = costs.get(key, 0) + result.costs[key]
        return np.array(result.models, np.float32), _received(result)

    def _require_sane(self, stage_and_cure: str) -> None:
        for name, model in zip(self.names, self.models, strict=True):
            if not -_LARGEST < model.min() <= model.max() < _LARGEST:
                raise DivergedError(
                    f"Round {self.rounds_done + 1}: {name}'s model has blown up after "
                    f"{stage_and_cure}."
                )


def _checked(aggregator: Aggregator, rows: FloatArray, context: Round) -> Aggregation:
    with np.errstate(over="ignore", invalid="ignore"):  # reported as a model that has blown up
        result = aggregator(rows, context)
    if not isinstance(result, Aggregation):
        raise UserError(f"An aggregator must return an Aggregation, not {type(result).__name__}.")
    if result.models.shape != rows.shape:
        raise UserError(f"The aggregator must return a model for each vehicle: {rows.shape}.")
    return result


def _received(result: Aggregation) -> BoolArray:
    everyone = np.ones(len(result.models), bool)
    return everyone if result.received is None else np.asarray(result.received, bool)
