"""The state of a training run, and the stages of an epoch: shuffle, train, validate, record.

All mutable state is stored in arrays, so that replayed kernels can update it.
"""

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from nnfs_cli.engine import Array, Stage, aligned_zeros
from nnfs_cli.engine.random import shuffle_indices
from nnfs_cli.engine.vectors import add_in_place
from nnfs_cli.nn.backprop import update_parameters
from nnfs_cli.nn.data_loader import DataLoader
from nnfs_cli.nn.parameter_shard import ParameterShard
from nnfs_cli.nn.schedules import Timing
from nnfs_cli.training import history, sharded_batch
from nnfs_cli.training.averaging import WeightAverage
from nnfs_cli.training.settings import Training
from nnfs_cli.training.sharded_batch import STEP, TRAIN_CURSOR, ShardedBatch, Shards
from nnfs_cli.training.validation_metrics import SCORERS, make_metric_scorer

if TYPE_CHECKING:
    from nnfs_cli.training.model import Model

MIN_SHARD_PARAMETERS = 50_000  # the minimum per thread for a parallel update to be faster


class RunState:
    def __init__(
        self,
        model: "Model",
        train: DataLoader,
        validation: DataLoader | None,
        training: Training,
        threads: int,
    ) -> None:
        self.model, self.train, self.validation = model, train, validation
        self.network = network = model.network
        self.stopping = training.early_stopping
        self.monitored = self.stopping.get_monitored_loss(model.loss) if self.stopping else None
        self.epoch_scorer = self.make_epoch_scorer(validation)
        parameters, rows = network.parameters, len(train.order)

        self.batch_size = rows if training.batch_size == "full" else min(training.batch_size, rows)
        self.batch_count = math.ceil(rows / self.batch_size)
        self.timing = Timing(model.updates, training.epochs * self.batch_count, self.batch_count)
        row_shards = sharded_batch.count_useful_shards(network, self.batch_size, threads)
        update_shards = min(threads, parameters.trained_size // MIN_SHARD_PARAMETERS)
        self.shards = Shards(network, max(row_shards, update_shards), model.updates)
        by_weights = sharded_batch.is_partitioned_by_weights(network, self.batch_size)
        self.by_weights = by_weights and self.shards.count > 1

        squares = aligned_zeros(self.shards.totals.shape, np.float64)
        self.parameter_shards = [
            ParameterShard(parameters, i, squares, self.by_weights) for i in range(len(squares))
        ]
        average_steps = training.average_epochs * self.batch_count
        self.average = WeightAverage(parameters, average_steps, model.updates)
        self.schedule_state = model.schedule.create_state()
        self.history = np.zeros((training.epochs, history.COLUMN_COUNT), float)
        self.completed, self.best, self.halt = np.zeros((3, 1), np.int64)
        self.best_values = parameters.values[: None if self.stopping else 0].copy()

    def build_sections(self) -> list[sharded_batch.Section]:
        """Return an epoch's program sections, as (stages, repeat count)."""
        sections = [([Stage(self._shuffle_rows)], int(self.batch_count > 1))]
        for rows, repeats in sharded_batch.split_into_batches(
            len(self.train.order), self.batch_size
        ):
            sections.append((self._build_training_step(rows), repeats))
        # Validation uses the averaged weights.
        sections.append(([Stage(lambda _: self.average.swap_weights())], self.average.steps > 0))
        if self.validation:
            arguments = self.model, self.validation, self.shards, self.monitored
            sections += sharded_batch.build_validation_sections(*arguments)
        return [*sections, ([Stage(self._end_epoch)], 1)]

    def _shuffle_rows(self, shard: int) -> None:
        step = self.shards.counters[shard, STEP, ...]
        shuffle_indices(self.train.order, self.model.seed % 2**63, step)

    def _build_training_step(self, rows: int) -> list[Stage]:
        model, shards = self.model, self.shards
        batch = ShardedBatch(model, self.train, rows, shards, True, by_weights=self.by_weights)

        def update_shard(shard: int) -> None:
            parameter_shard, counters = self.parameter_shards[shard], shards.counters[shard]
            rate, step = shards.totals[shard, history.LEARNING_RATE :], counters[STEP, ...]
            # Each shard reduces into a separate buffer, to avoid cross-core cache line writes.
            others = list(shards.gradients[: len(batch.parts)])
            g = others.pop(shard % len(others))
            for other, span in itertools.product(others, parameter_shard.spans):
                add_in_place(g[span], other[span])
            optimizer, state = model.optimizer, model.optimizer_state
            model.schedule.set_rate(optimizer, step, self.timing, self.schedule_state, rate)
            update_parameters(optimizer, state, g, rate[0, ...], step, parameter_shard)
            for span in parameter_shard.spans:
                self.average.update(span, step)
            sharded_batch.advance_counters(counters, 1, TRAIN_CURSOR, rows, len(self.train.order))

        return [batch.stage, Stage(update_shard, shards.count)]

    def _end_epoch(self, shard: int) -> None:
        totals, record = self.shards.totals, (self.history, self.completed)
        rows = len(self.train.order), len(self.validation.order) if self.validation else 0
        self.network.parameters.add_penalty(totals[0, history.PENALTY :])
        history.record_epoch_metrics(totals, *rows, *record, self.halt)
        self.model.schedule.end_epoch(*record, history.VALIDATION_LOSS, self.schedule_state)
        if not self.epoch_scorer:
            self._update_best_epoch()
        self.average.swap_weights()

    def make_epoch_scorer(self, loader: DataLoader | None) -> Callable[[], float] | None:
        if not (loader and self.stopping and self.stopping.metric in SCORERS):
            return None
        return make_metric_scorer(self.network, loader, self.stopping.metric)

    def score_epoch(self) -> None:
        """Compute the monitored metric with `epoch_scorer`, if set, and update the best epoch."""
        if self.epoch_scorer:
            with self.average.swap_weights_temporarily():
                self.history[self.completed[0] - 1, history.MONITORED] = self.epoch_scorer()
                self._update_best_epoch()

    def _update_best_epoch(self) -> None:
        if self.stopping:
            values, best = self.network.parameters.values, (self.best_values, self.best)
            self.stopping.end_epoch(self.history, self.completed, values, *best, self.halt)

    def keep_final_weights(self, position: int) -> None:
        """Load the best epoch's weights if available, and otherwise any averaged weights.
        `position` is the index of the program step within the epoch."""
        values = self.network.parameters.values
        shuffles = int(self.batch_count > 1)
        is_swapped = position > shuffles + self.batch_count  # validation swaps in the average
        if self.best[0]:
            values[:] = self.best_values
        elif self.shards.counters[0, STEP] > self.timing.first_step and not is_swapped:
            values[: self.average.values.size] = self.average.values

    def get_arrays(self, epochs: int) -> dict[str, Array]:
        """Return views of the run's state after `epochs` epochs, by checkpoint key."""
        return {
            "values": self.network.parameters.values,
            "moments": self.model.optimizer_state,
            "average": self.average.values,
            "order": self.train.order,
            "clocks": self.shards.counters[:, : sharded_batch.SAVED_COUNTERS],
            "totals": self.shards.totals[:, : history.COLUMN_COUNT],
            "schedule": self.schedule_state,
            "history": self.history[:epochs],
            "epoch": self.completed,
            "halt": self.halt,
            "best_epoch": self.best,
            "best_values": self.best_values,
        }
