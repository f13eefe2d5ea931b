"""Run the training loop in time slices. A run can be checkpointed after any slice."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from typing import TYPE_CHECKING

import numpy as np

from nnfs_cli.engine import Array, Program, Stage, Vector, interpreted
from nnfs_cli.engine.cores import count_performance_cores, get_thread_pool
from nnfs_cli.nn.data_loader import Examples
from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.nn.layers.stack import summarize_layers, walk_layers
from nnfs_cli.nn.schedules import Timing
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.training import history
from nnfs_cli.training.run_state import RunState
from nnfs_cli.training.settings import Training
from nnfs_cli.training.sharded_batch import MAX_TILE_ROWS, STEP, Shards, build_validation_sections
from nnfs_cli.training.snapshots import Snapshots
from nnfs_cli.utils.errors import InputError, JobError

if TYPE_CHECKING:
    from nnfs_cli.training.model import Model

SLICE_SECONDS = 0.05  # native code does not handle Ctrl-C, so it returns at this interval
PARAMETER_COPIES = 12  # gradients, optimizer state, best weights and a checkpoint
UNSCALED_THRESHOLD = 1000  # above this magnitude, unscaled data is the likely cause of divergence


class Diverged(JobError):
    """The loss or the weights are no longer finite."""


class Trainer:
    """A training run. `run` trains to completion; `train_slice` trains for a limited time.

    `epoch_callback`, if set, receives the number of completed epochs and returns whether training
    may continue. The trainer pauses at the end of an epoch while the callback returns False, and
    may call it repeatedly. A caller that sets the callback must call `finalize_weights`.
    """

    def __init__(
        self, model: "Model", train: Examples, validation: Examples | None, training: Training
    ) -> None:
        _check_settings(model, training, has_validation=validation is not None)
        self.model, network = model, model.ensure_network(train.features)
        self.inputs = train, validation, training
        train_loader = network.create_loader(train)
        validation_loader = network.create_loader(validation) if validation else None
        with interpreted(training.mode == "interpreted"):
            model.prepare_network(train_loader)

        parts = model.loss, model.accuracy, model.optimizer, model.schedule, training.early_stopping
        if (mode := training.mode) == "replayed":
            mode = network.select_mode(*filter(None, parts))
        threads = (training.threads or count_performance_cores()) if mode == "replayed" else 1
        self._run = RunState(model, train_loader, validation_loader, training, threads)
        self._program = Program(self._run.build_sections(), self._run.halt, mode)
        self._position, self._end = np.zeros(1, np.int64), training.epochs * self._program.period
        self._speed, self._mode = 0.0, mode  # speed in program steps per second
        self._print_every = training.print_every
        self.epoch_callback: Callable[[int], bool] | None = None
        count = 0 if training.snapshots == "auto" else training.snapshots
        self.snapshots = Snapshots(count, training.epochs, network.parameters.values)

    def run(self) -> None:
        """Train to completion, printing a line every `print_every` epochs."""
        while self.can_advance:
            printed, every = self.epoch, self._print_every
            self.train_slice()
            epochs = history.select_epochs_to_print(printed, self.epoch, every, self.is_finished)
            for epoch in epochs:
                print(history.format_epoch(self.history, epoch), file=sys.stderr)

    def train_slice(self, seconds: float = SLICE_SECONDS) -> None:
        """Train for about `seconds`. The slice boundaries do not affect the result."""
        now = time.perf_counter()
        deadline = now + seconds
        while self.can_advance:
            pauses_each_epoch = self._run.epoch_scorer or self.epoch_callback
            last_epoch = self.epoch + 1 if pauses_each_epoch else None
            snapshot = self.snapshots.find_next_epoch(self.epoch)
            pauses = (epoch * self._program.period for epoch in (last_epoch, snapshot) if epoch)
            end = min([self._end, *pauses])
            start = int(self._position[0])
            # Steps differ in cost, so limit the extrapolation from a speed measured on few steps.
            steps = min(int(self._speed * max(deadline - now, 0)), 4 * start) + 1
            stop = min(start + steps, end)
            self._program.run(start, stop)
            self._position[0] = stop
            if stop == end:
                self._run.score_epoch()
            if self.epoch == snapshot:
                self.snapshots.store_weights(self.epoch, self.get_validated_parameters())
            before, now = now, time.perf_counter()
            self._speed = (stop - start) / max(now - before, 1e-6)
            if now >= deadline:
                break
        self.model.updates = int(self._run.shards.counters[0, STEP])
        self._check_finite_loss(include_weights=self.is_finished)
        if self.is_finished and not self.epoch_callback:
            self.finalize_weights()

    def stop_training(self) -> None:
        self._run.halt[0] = 1

    def get_validated_parameters(self) -> Vector:
        """Return the parameter values used in the latest validation. Call between epochs."""
        values, average = self.model.network.parameters.values, self._run.average.values
        return np.concatenate([average, values[len(average) :]]) if len(average) else values

    def get_latest_metrics(self) -> Vector:
        return self._run.history[self.epoch - 1]

    def make_scorer(self, examples: Examples) -> Callable[[], Vector]:
        """Return a function that computes validation metrics on `examples` between epochs."""
        run, network = self._run, self.model.network
        loader, shards = network.create_loader(examples), Shards(network, 1)
        monitored = run.make_epoch_scorer(loader)
        swap = [Stage(lambda _: run.average.swap_weights())], 1
        sections = build_validation_sections(self.model, loader, shards, run.monitored)
        program = Program([swap, *sections, swap], mode=self._mode)

        def compute_metrics() -> Vector:
            shards.totals[:] = 0
            program.run(0, program.period)
            means = shards.totals[0, : history.COLUMN_COUNT] / len(loader.order)
            if monitored:
                with run.average.swap_weights_temporarily():
                    means[history.MONITORED] = monitored()
            return means

        return compute_metrics

    def finalize_weights(self) -> None:
        """Load the best, averaged or last weights into the model. Do not train afterwards."""
        position = 0 if self.is_finished else int(self._position[0]) % self._program.period
        self._run.keep_final_weights(position)

    @property
    def is_finished(self) -> bool:
        return bool(self._run.halt[0] or self._position[0] == self._end)

    @property
    def can_advance(self) -> bool:
        return not self.is_finished and (not self.epoch_callback or self.epoch_callback(self.epoch))

    @property
    def fraction_done(self) -> float:
        return 1.0 if self.is_finished else int(self._position[0]) / self._end

    @property
    def epoch(self) -> int:
        """The number of completed epochs."""
        return int(self._run.completed[0])

    @property
    def timing(self) -> Timing:
        return self._run.timing

    @property
    def best_epoch(self) -> int | None:
        return int(self._run.best[0]) or None

    @property
    def history(self) -> dict[str, Vector]:
        return history.to_columns(self._run.history[: self.epoch])

    def get_state(self) -> dict[str, Array]:
        """Return a copy of the state that `restore_state` requires to resume exactly."""
        self._check_finite_loss(include_weights=True)
        return {name: array.copy() for name, array in self._get_state_arrays(self.epoch).items()}

    def restore_state(self, state: dict[str, Array]) -> None:
        arrays = self._get_state_arrays(len(state.get("history", ())))
        for name, array in arrays.items():
            if name not in state or state[name].shape != array.shape:
                actual = f"has shape {state[name].shape}" if name in state else "is missing"
                raise InputError(
                    f"checkpoint array {name!r} {actual}, but this config and data require shape "
                    f"{array.shape}."
                )
        for name, array in arrays.items():
            array[...] = state[name]

    def _get_state_arrays(self, epochs: int) -> dict[str, Array]:
        arrays = self._run.get_arrays(epochs) | self.snapshots.get_arrays(epochs)
        return arrays | {"position": self._position}

    def _check_finite_loss(self, include_weights: bool) -> None:
        running = self._run.shards.totals[:, history.TRAIN_LOSS].sum()
        latest = self._run.history[max(self.epoch - 1, 0), history.TRAIN_LOSS]
        weights = self.model.network.parameters.values
        if math.isfinite(running + latest) and (not include_weights or np.isfinite(weights).all()):
            return
        rate, train = self.model.optimizer.learning_rate, self._run.train
        lower_rate = min(rate / 10, 0.01)
        cause = f"optimizer.learning_rate {rate:g} is probably too high: try {lower_rate:g}"
        largest = max(np.abs(train.features).max(), np.abs(train.targets).max())
        if largest > UNSCALED_THRESHOLD:
            cause = (
                f"The data has values as large as {largest:.3g}: standardise the data, or lower "
                f"optimizer.learning_rate from {rate:g}"
            )
        epoch = max(self.epoch + (not math.isfinite(running)), 1)
        raise Diverged(f"Training diverged in epoch {epoch}: the loss is not finite. {cause}.")


def _check_settings(model: "Model", training: Training, has_validation: bool) -> None:
    if not has_validation and (training.early_stopping or model.schedule.needs_validation):
        setting = "training.early_stopping" if training.early_stopping else "the plateau schedule"
        raise InputError(f"{setting} requires validation rows, but the validation set is empty.")
    if training.precision != model.precision:
        raise InputError(
            f"training.precision is {training.precision}, but the model is {model.precision}. "
            "Set both to the same precision."
        )
    if training.class_weights:
        raise InputError(
            "training.class_weights is keyed by class name, but a Trainer has no class names. "
            "Set Examples.weights, or use model.train(..., class_weights=...)."
        )


def train_concurrently(trainers: Sequence[Trainer], threads: int, deadline: float) -> bool:
    """Train `trainers` on `threads` threads until about `deadline`. Return True if any ran."""
    # The least advanced trainers run first, so that all finish together and no core is idle.
    ready = sorted((t for t in trainers if t.can_advance), key=lambda t: t.fraction_done)
    queue = iter(ready)

    def run_worker() -> None:
        for trainer in queue:
            trainer.train_slice(deadline - time.perf_counter())
            if time.perf_counter() >= deadline:
                return

    workers = [get_thread_pool().submit(run_worker) for _ in ready[1:threads]]
    try:
        run_worker()
    finally:
        wait(workers)
    for worker in workers:
        worker.result()
    return bool(ready)


def estimate_training_bytes(
    layers: Sequence[Layer], shape: int | Shape, training: Training, rows: int
) -> int:
    """Estimate the memory in bytes of a run on `rows` rows, without allocating it."""
    parameters = sum(layer.parameters for layer in summarize_layers(layers, shape))
    parts = list(walk_layers(layers, Shape.from_dimensions(shape)))
    rows = rows if training.batch_size == "full" else min(rows, training.batch_size)
    if not any(layer.mixes_rows for _, layer, _ in parts):
        rows = min(rows, MAX_TILE_ROWS)
    activations = 3 * rows * sum(input_shape.size for *_, input_shape in parts)
    return (PARAMETER_COPIES * parameters + activations) * np.dtype(training.precision).itemsize
