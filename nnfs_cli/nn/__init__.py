"""Layers, losses, optimizers, schedules and backpropagation.

This module is the public facade. It also exports `Model` and the training API, which are defined in
`nnfs_cli.training` and imported on first use. Other modules import from the defining module.
"""

# ruff: noqa: F401
import pkgutil
import typing

from nnfs_cli.engine import interpreted, kernel
from nnfs_cli.nn.accuracy import Accuracy, BinaryAccuracy, CategoricalAccuracy, RegressionAccuracy
from nnfs_cli.nn.data_loader import Examples
from nnfs_cli.nn.layers import *  # noqa: F403
from nnfs_cli.nn.losses import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    Deviance,
    Gamma,
    Huber,
    Loss,
    MeanAbsoluteError,
    MeanSquaredError,
    Poisson,
    Quantile,
    Tweedie,
)
from nnfs_cli.nn.optimizers import SGD, Adagrad, Adam, AdamW, Optimizer, RMSprop
from nnfs_cli.nn.parameters import Parameter
from nnfs_cli.nn.schedules import Constant, Cosine, OneCycle, Plateau, Schedule, Step
from nnfs_cli.nn.shapes import Block, Shape
from nnfs_cli.utils.components import component, kernel_component

if typing.TYPE_CHECKING:
    from nnfs_cli.training.early_stopping import EarlyStopping
    from nnfs_cli.training.gradcheck import GradientCheck, check_gradients
    from nnfs_cli.training.model import Model
    from nnfs_cli.training.settings import Training
    from nnfs_cli.training.trainer import Diverged, Trainer

_LAZY_EXPORTS = {  # exported name: definition, relative to `nnfs_cli`
    "Diverged": "training.trainer:Diverged",
    "EarlyStopping": "training.early_stopping:EarlyStopping",
    "GradientCheck": "training.gradcheck:GradientCheck",
    "Model": "training.model:Model",
    "Trainer": "training.trainer:Trainer",
    "Training": "training.settings:Training",
    "activation_slopes": "training.gradcheck:compute_activation_slopes",
    "advance_together": "training.trainer:train_concurrently",
    "check_gradients": "training.gradcheck:check_gradients",
    "gradients": "training.gradcheck:compute_gradients",
    "summarize": "nn.layers.stack:summarize_layers",
    "training_bytes": "training.trainer:estimate_training_bytes",
    "weights_of_classes": "nn.data_loader:compute_class_weights",
}


def __dir__() -> list[str]:
    public = (name for name, value in globals().items() if callable(value) and name[0] != "_")
    return [*public, *_LAZY_EXPORTS]


if not typing.TYPE_CHECKING:  # a type checker would accept any name from this function

    def __getattr__(name: str) -> typing.Any:
        if name == "__all__":
            return __dir__()
        if name not in _LAZY_EXPORTS:
            raise AttributeError(f"module 'nnfs_cli.nn' has no attribute {name!r}")
        return pkgutil.resolve_name(f"nnfs_cli.{_LAZY_EXPORTS[name]}")
