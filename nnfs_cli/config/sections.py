"""The top-level config sections. Other sections are declared in the packages that use them."""

import dataclasses
from dataclasses import field, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from nnfs_cli.data.settings import Dataset, Preprocess, Split
from nnfs_cli.metrics.thresholds import Threshold
from nnfs_cli.model_selection.search_space import Sweep
from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.nn.layers.dense import Dense
from nnfs_cli.nn.layers.radial_basis import MAX_CENTERS
from nnfs_cli.nn.losses import Deviance, Loss
from nnfs_cli.nn.optimizers import Optimizer
from nnfs_cli.nn.schedules import Schedule
from nnfs_cli.preprocessing.tasks.base import TaskHints
from nnfs_cli.training.settings import MAX_EPOCHS, Training
from nnfs_cli.utils.components import Count, NonNegativeInt, settings
from nnfs_cli.utils.disclosure import MIN_ROW_COUNT

MAX_FOLDS, MAX_VARIANTS = 100, 10
MAX_SEED = 2**32 - 1

Preset = Literal["fast", "balanced", "best"]


@settings
class Variant:
    """An additional base learner, trained on the same folds. Omitted settings are inherited."""

    layers: Annotated[list[Layer], Field(min_length=1)]
    """The base learner's layers."""
    name: str | None = None
    """The name in reports. Default: `variant 1` and so on."""
    optimizer: Optimizer | None = None
    """Overrides `optimizer`."""
    epochs: Annotated[Count, Field(le=MAX_EPOCHS)] | None = None
    """Overrides `training.epochs`."""
    target_means: bool = False
    """Use cross-fitted target encoding, with counts, for embedded categories and their pairs."""


@settings
class Ensembling:
    """Pools the train and validation rows, trains one member per fold, and averages them."""

    folds: Annotated[Count, Field(ge=2, le=MAX_FOLDS)] = 5
    """The number of members per base learner. Each is validated on a held-out fold."""
    variants: Annotated[list[Variant], Field(max_length=MAX_VARIANTS)] = field(default_factory=list)
    """Additional base learners, weighted by their out-of-fold errors."""
    prototypes: Annotated[NonNegativeInt, Field(le=MAX_CENTERS // MIN_ROW_COUNT)] = 0
    """Add kernel ridge regression on up to this many prototypes, each the mean of 3 rows."""
    neighbours: Annotated[NonNegativeInt, Field(le=MAX_CENTERS)] = 0
    """Add kernel ridge regression on up to this many training rows, instead of `prototypes`.
    The model file then stores these training rows."""
    recall: bool = False
    """If the table has duplicate rows, blend matching training rows' targets into predictions.
    The model file then stores a hash and the mean target of each training row."""

    @property
    def kernel_row_count(self) -> int:
        """The maximum number of rows per kernel ridge member, or 0 if disabled."""
        return self.neighbours or self.prototypes * MIN_ROW_COUNT


@settings
class Config:
    """The complete configuration of a run."""

    dataset: Dataset
    """The name of a built-in dataset, or a table."""
    seed: Annotated[NonNegativeInt, Field(le=MAX_SEED)] = 0
    """Seeds the split, weight initialization, shuffling and dropout."""
    split: Split = field(default_factory=Split)
    """How rows are assigned to the train, validation and test splits."""
    preprocess: Preprocess = field(default_factory=Preprocess)
    """How features and regression targets are scaled."""
    preset: Preset | None = None
    """The training budget of the default model, used without `layers`. Default: `balanced`."""
    layers: Annotated[list[Layer], Field(min_length=1)] | None = None
    """The layers, from input to output. Default: the preset's model, sized for the table."""
    loss: Loss | None = None
    """Default: cross-entropy for classification, `mse` for regression, and `poisson` for regression
    with an exposure.
    """
    optimizer: Optimizer | None = None
    """The optimizer. Default: `adam`."""
    schedule: Schedule | None = None
    """The learning rate schedule. Default: a constant learning rate."""
    training: Training = field(default_factory=Training)
    """Epochs, batches and early stopping."""
    ensemble: Ensembling | None = None
    """Train several networks and average them. `null` disables the preset's ensemble."""
    threshold: Threshold | None = None
    """The decision threshold for two classes: a probability, or a goal (`f1`, `precision=0.6`,
    `recall=0.9` or `cost=10`) tuned on held-out rows and stored in the model.
    """
    sweep: Sweep | None = None
    """The hyperparameter search that `nnet sweep` runs."""

    @property
    def variants(self) -> list[Variant]:
        return self.ensemble.variants if self.ensemble else []

    @property
    def base_learner_count(self) -> int:
        return 1 + len(self.variants) + bool(self.ensemble and self.ensemble.kernel_row_count)

    def apply_variant(self, variant: Variant) -> "Config":
        training = replace(self.training, epochs=variant.epochs or self.training.epochs)
        optimizer = variant.optimizer or self.optimizer
        return replace(self, layers=variant.layers, optimizer=optimizer, training=training)

    @property
    def task_hints(self) -> TaskHints:
        units = [layer.units for layer in self.layers or [] if isinstance(layer, Dense)]
        return TaskHints(
            link=self.loss.link if self.loss else None,
            power=self.loss.power if isinstance(self.loss, Deviance) else None,
            prefers_classes=bool(self.training.class_weights or (units and units[-1] > 1)),
        )


def get_default(setting: dataclasses.Field) -> Any:
    """Return the default of `setting`, or `dataclasses.MISSING` if there is no default."""
    factory = setting.default_factory
    return setting.default if factory is dataclasses.MISSING else factory()
