"""The settings of a training run."""

from dataclasses import KW_ONLY
from typing import Annotated, Literal

from pydantic import Field

from nnfs_cli.engine import Mode
from nnfs_cli.training.early_stopping import EarlyStopping
from nnfs_cli.utils.components import Count, NonNegative, NonNegativeInt, settings

MAX_EPOCHS = 10_000_000
MAX_THREADS = 1024
MAX_SNAPSHOTS = 200

Precision = Literal["float32", "float64"]


@settings
class Training:
    """The settings of the training loop."""

    epochs: Annotated[Count, Field(le=MAX_EPOCHS)] = 100
    """The number of passes over the training rows."""
    _: KW_ONLY
    batch_size: Count | Literal["full"] = 32
    """The number of rows per update. Rows are reshuffled every epoch."""
    print_every: NonNegativeInt = 10
    """The number of epochs between progress lines; 0 disables progress output."""
    early_stopping: EarlyStopping | None = None
    """The early stopping settings. If unset, all epochs run and the last weights are kept."""
    average_epochs: NonNegative = 0.0
    """If set, validate and keep a moving average of the weights, over about this many epochs."""
    snapshots: Annotated[NonNegativeInt, Field(le=MAX_SNAPSHOTS)] | Literal["auto"] = "auto"
    """The number of weight snapshots to store, in up to 64 MB, for `nnet plot --animate`. `auto` is
    40 for a small network that can be animated, and otherwise 0."""
    class_weights: Literal["balanced"] | dict[str, NonNegative] | None = None
    """Weights by class name (default 1), or `balanced` for inverse class frequencies."""
    threads: Annotated[Count, Field(le=MAX_THREADS)] | None = None
    """The number of threads. By default, all cores that CPU affinity and container limits allow. On
    a Mac, a single network uses only the performance cores."""
    precision: Precision = "float32"
    """The floating-point type of weights and arithmetic."""
    mode: Mode = "replayed"
    """A debugging mode. `eager` calls each compiled kernel from Python. `interpreted` runs each
    kernel as Python code, very slowly, so that `print` and breakpoints work inside kernels."""
