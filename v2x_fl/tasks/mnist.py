"""The UM-AirComp paper's CNN on handwritten digits."""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import nn

from v2x_fl.common.compute import Compute
from v2x_fl.common.seeding import generator
from v2x_fl.common.settings import Count, Positive, PositiveCount, Settings, Steps
from v2x_fl.errors import UserError
from v2x_fl.tasks.descent import DescentTask, Samples, predict
from v2x_fl.tasks.digits import MOST_DIGITS, Digits, bundled_digits, read_idx_folder

_DigitCount = Annotated[PositiveCount, Field(le=MOST_DIGITS)]
_MEAN_PIXEL = 0.13


class Mnist(Settings):
    """The options of `task=mnist`: digit classification, with the digits dealt out at random.

    Attributes:
        vehicles: the size of the fleet, up to 10,000.
        samples: training digits of each vehicle, up to a million.
        test_samples: held-out digits, on which every model is scored, up to a million.
        steps: of full-batch gradient descent, in each round.
        learning_rate: the step size.
        seed: chooses each vehicle's digits.
    """

    vehicles: Annotated[PositiveCount, Field(le=10_000)] = 10
    samples: _DigitCount = 100
    test_samples: _DigitCount = 1000
    steps: Steps = 1
    learning_rate: Positive = 1.0
    seed: Count = 0

    def open(self, data: Path | None, compute: Compute) -> "MnistTask":
        """The task on the IDX files in `data`, or on the bundled digits if that is None."""
        return MnistTask(self, data)


class MnistTask(DescentTask):
    """A small CNN that learns one-hot labels under a square loss, as in the paper."""

    def __init__(self, settings: Mnist, data: Path | None) -> None:
        rng = generator(settings.seed, "digits")
        train, test = read_idx_folder(data) if data else (bundled_digits(), None)
        # Shuffled, because the bundled digits are sorted by label.
        order = rng.permutation(len(train.labels))
        if test is None:
            test = train.take(order[: settings.test_samples])
            order = order[settings.test_samples :]
        else:
            test = test.take(rng.permutation(len(test.labels))[: settings.test_samples])
        wanted = settings.vehicles * settings.samples
        if wanted > len(order) or settings.test_samples > len(test.labels):
            raise UserError(
                f"task.vehicles × task.samples is {wanted:,} and task.test_samples is "
                f"{settings.test_samples:,}, but there are {len(order):,} digits to train on and "
                f"{len(test.labels):,} to test. Lower them, or give MNIST's IDX files as data=DIR."
            )
        shares = [_tensors(train.take(own)) for own in np.split(order[:wanted], settings.vehicles)]
        super().__init__(shares, settings.steps, settings.learning_rate)
        self._test = _tensors(test)

    def make_model(self) -> nn.Module:
        """Two convolutions, two poolings and one dense layer. The widths and tanh are our choice.

        With ReLU the paper's step size of 1 makes the loss jump about.
        """
        return nn.Sequential(
            *(nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.Tanh()),
            *(nn.Conv2d(6, 12, 5), nn.MaxPool2d(2), nn.Tanh()),
            *(nn.Flatten(), nn.Linear(192, 10), nn.Softmax(dim=1)),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def score(self, model: nn.Module) -> dict[str, float]:
        """`test_error`, the share of test digits that are misclassified, and `fleet_loss`."""
        images, labels = self._test
        guesses = torch.cat([predict(model, chunk).argmax(dim=1) for chunk in images.split(1000)])
        wrong = int((guesses.cpu() != labels.argmax(dim=1)).sum())
        return {"test_error": wrong / len(labels)} | super().score(model)


def _tensors(digits: Digits) -> Samples:
    images = torch.tensor(digits.images[:, None] / 255 - _MEAN_PIXEL, dtype=torch.float32)
    return images, torch.eye(10)[digits.labels.astype(int)]
