"""Reject layer setting changes that cannot take effect after weight initialization."""

import copy
from collections.abc import Mapping
from typing import Any, Never

import numpy as np

from nnfs_cli.nn.parameters import Parameter
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.utils.components import ComponentRegistry, get_setting_names, validate_attribute
from nnfs_cli.utils.errors import InputError

REBUILD_ADVICE = "Build a new Model with new layers, and copy the existing weights to them."


class FrozenList(list):
    """An immutable list setting that determines weight shapes. Errors refer to it as `label`."""

    def __init__(self, items: Any, label: str) -> None:
        super().__init__(items)
        self.label = label

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self), self.label)

    def _reject_change(self, *_: Any, **__: Any) -> Never:
        raise make_frozen_error(self.label)

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _reject_change
    append = extend = insert = pop = remove = clear = sort = reverse = _reject_change


def make_frozen_error(label: str) -> InputError:
    return InputError(f"{label} cannot be changed once the model has weights. {REBUILD_ADVICE}")


def freeze_settings(layer: Any) -> None:
    """Freeze the list and initializer settings of `layer`, to prevent in-place mutation."""
    for name in get_setting_names(layer):
        value, label = getattr(layer, name), f"{type(layer).__name__}.{name}"
        if isinstance(value, list):
            vars(layer)[name] = FrozenList(value, label)
        elif isinstance(value, ComponentRegistry):
            vars(value)["_frozen_label"] = label


def validate_setting_change(layer: Any, name: str, value: Any, input_shape: Shape) -> Any:
    """Return the converted `value`. Raise InputError if it invalidates the weights of `layer`."""
    value, candidate = validate_attribute(layer, name, value), copy.copy(layer)
    vars(candidate)[name] = value
    old, new = layer.parameters_for(input_shape), candidate.parameters_for(input_shape)
    old_ids, new_ids = (list(map(id, version.sublayers)) for version in (layer, candidate))
    if isinstance(value, ComponentRegistry) or old_ids != new_ids:
        raise make_frozen_error(f"{type(layer).__name__}.{name}")
    if get_parameter_specs(old) != get_parameter_specs(new) or (
        candidate.output_shape(input_shape).dimensions != layer.output_shape(input_shape).dimensions
    ):
        reason = "the setting determines the shape of the layer's weights or output"
    elif not all(_have_same_initialization(old[key], new[key]) for key in old):
        reason = "the setting determines the initial weights"
    else:
        return value
    raise InputError(
        f"{type(layer).__name__}.{name} cannot change from {getattr(layer, name)!r} to {value!r} "
        f"once the model has weights: {reason}. {REBUILD_ADVICE}"
    )


def get_parameter_specs(
    parameters: Mapping[str, Parameter],
) -> dict[str, tuple[tuple[int, ...], bool]]:
    return {name: (p.shape, p.trained) for name, p in parameters.items()}


def _have_same_initialization(first: Parameter, second: Parameter) -> bool:
    values = [p.draw_initial_values(np.random.default_rng(0)) for p in (first, second)]
    return np.array_equal(values[0], values[1])
