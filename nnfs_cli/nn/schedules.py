"""Learning rate schedules."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from nnfs_cli.engine import Matrix, Scalar, Vector, kernel
from nnfs_cli.nn.optimizers import Optimizer
from nnfs_cli.utils.components import (
    BelowOne,
    ComponentRegistry,
    Count,
    NonNegativeInt,
    Positive,
    UnitInterval,
    get_field_values,
    kernel_component,
    settings,
)

Curve = Callable[..., float]
FACTOR, BEST_LOSS, BAD_EPOCHS = range(3)


class Timing(NamedTuple):
    first_step: int
    steps: int
    steps_per_epoch: int


class Schedule(ComponentRegistry):
    """`compute_rate_factor(progress, epoch, *fields)` returns the learning rate factor.
    `progress` increases from 0 to 1 after the warm-up."""

    compute_rate_factor: ClassVar[Curve]
    needs_validation: ClassVar[bool] = False
    warmup: float = 0.0

    def create_state(self) -> Vector:
        return np.array([1.0, 0.0, 0.0])  # FACTOR, BEST_LOSS, BAD_EPOCHS

    def set_rate(
        self, optimizer: Optimizer, step: Scalar, run: Timing, state: Vector, out: Vector
    ) -> None:
        """Write this step's learning rate to `out`."""
        timing = run.first_step, round(self.warmup * run.steps), run.steps, run.steps_per_epoch
        base, fields = (optimizer.learning_rate, optimizer.decay), get_field_values(self, "warmup")
        compute_learning_rate(
            out, step, state, *base, *timing, type(self).compute_rate_factor, *fields
        )

    def end_epoch(self, history: Matrix, epoch: Vector, loss_column: int, state: Vector) -> None:
        """Update `state[FACTOR]` from the validation losses, `history[:, loss_column]`."""


@kernel
def compute_learning_rate(
    rate: Vector,
    step: int,
    state: Vector,
    learning_rate: float,
    decay: float,
    first_step: int,
    warmup_steps: int,
    steps: int,
    steps_per_epoch: int,
    curve: Curve,
    *fields: float,
) -> None:
    elapsed = step - first_step
    progress = max(elapsed - warmup_steps, 0) / max(steps - warmup_steps, 1)
    warmup_factor = (elapsed + 1) / warmup_steps if elapsed < warmup_steps else 1.0
    factor = warmup_factor * curve(progress, elapsed // steps_per_epoch, *fields) * state[FACTOR]
    rate[0] = learning_rate * factor / (1.0 + decay * step)


@settings
class _ScheduleSettings:
    _: KW_ONLY
    warmup: BelowOne = 0.0
    """The fraction of the steps used for linear warm-up."""


def _interpolate_cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * 0.5 * (1.0 + math.cos(math.pi * progress))


@kernel_component
class Constant(_ScheduleSettings, Schedule):
    """A constant learning rate."""

    @staticmethod
    def compute_rate_factor(progress: float, epoch: int) -> float:
        return 1.0


@kernel_component
class Cosine(_ScheduleSettings, Schedule):
    """Cosine annealing."""

    final: UnitInterval = 0.0
    """The learning rate factor at the last step."""

    @staticmethod
    def compute_rate_factor(progress: float, epoch: int, final: float) -> float:
        return _interpolate_cosine(1.0, final, progress)


@kernel_component
class OneCycle(_ScheduleSettings, Schedule):
    """The one-cycle policy: a cosine increase to the learning rate, then cosine annealing."""

    peak: Annotated[Positive, Field(lt=1)] = 0.3
    """The fraction of the steps before the maximum learning rate."""
    initial: UnitInterval = 0.04
    """The learning rate factor at the first step."""
    final: UnitInterval = 0.0
    """The learning rate factor at the last step."""

    @staticmethod
    def compute_rate_factor(
        progress: float, epoch: int, peak: float, initial: float, final: float
    ) -> float:
        if progress < peak:
            return _interpolate_cosine(initial, 1.0, progress / peak)
        return _interpolate_cosine(1.0, final, (progress - peak) / (1.0 - peak))


@kernel_component
class Step(_ScheduleSettings, Schedule):
    """Multiplies the learning rate by `factor` at a fixed interval."""

    every: Count = 30
    """The interval, in epochs."""
    factor: Annotated[Positive, Field(le=1)] = 0.1
    """The multiplier of each reduction."""

    @staticmethod
    def compute_rate_factor(progress: float, epoch: int, every: int, factor: float) -> float:
        return factor ** (epoch // every)


@kernel_component
class Plateau(_ScheduleSettings, Schedule):
    """Multiplies the learning rate by `factor` when the validation loss stops improving."""

    needs_validation = True

    patience: NonNegativeInt = 10
    """The number of epochs without improvement allowed before a reduction."""
    factor: Annotated[Positive, Field(le=1)] = 0.1
    """The multiplier of each reduction."""

    @staticmethod
    def compute_rate_factor(progress: float, epoch: int, patience: int, factor: float) -> float:
        return 1.0

    def end_epoch(self, history: Matrix, epoch: Vector, loss_column: int, state: Vector) -> None:
        reduce_on_plateau(history, epoch, loss_column, state, self.patience, self.factor)


@kernel
def reduce_on_plateau(
    history: Matrix, epoch: Vector, loss_column: int, state: Vector, patience: int, factor: float
) -> None:
    loss = history[epoch[0] - 1, loss_column]
    if epoch[0] == 1 or loss < state[BEST_LOSS]:
        state[BEST_LOSS], state[BAD_EPOCHS] = loss, 0.0
    elif state[BAD_EPOCHS] < patience:
        state[BAD_EPOCHS] += 1.0
    else:
        state[FACTOR], state[BAD_EPOCHS] = state[FACTOR] * factor, 0.0
