"""A model's parameters in one flat buffer, so that an optimizer step is a single loop."""

import itertools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from nnfs_cli.engine import Array, Matrix, Vector, aligned_zeros, kernel, pad_to_cache_line
from nnfs_cli.engine.maths import sign


@dataclass(frozen=True)
class Parameter:
    """A layer parameter declaration. `initial` is a constant or a function of (rng, shape)."""

    shape: tuple[int, ...]
    initial: float | Callable[[np.random.Generator, tuple[int, ...]], Array] = 0.0
    _: KW_ONLY
    trained: bool = True  # False for statistics, which are saved but have no gradient
    decays: bool = False  # whether AdamW's weight decay applies
    learning_rate_factor: float = 1.0
    l1: float = 0.0  # adds l1 sum(|w|) to the loss
    l2: float = 0.0  # adds l2 sum(w^2)
    # Data-dependent initialization, called once with (layer, input sample, rng).
    adapt: Callable[[Any, Matrix, np.random.Generator], object] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def draw_initial_values(self, rng: np.random.Generator) -> Array | float:
        return self.initial(rng, self.shape) if callable(self.initial) else self.initial


def _get_group_key(parameter: Parameter) -> tuple[bool, bool, float]:
    return not parameter.trained, bool(parameter.decays), parameter.learning_rate_factor


class Group(NamedTuple):
    """A slice of the buffer whose parameters share their optimizer settings."""

    span: slice
    decays: bool
    learning_rate_factor: float


class Parameters:
    """The flat parameter buffer: trainable groups first, then statistics."""

    def __init__(self, declared: dict[str, Parameter], precision: str) -> None:
        self.spans: dict[str, slice] = {}
        end = 0
        for name in sorted(declared, key=lambda name: _get_group_key(declared[name])):
            self.spans[name] = slice(end, end + declared[name].size)
            end += pad_to_cache_line(declared[name].size)
        self.values = aligned_zeros((end,), precision)
        self.trained_names = [name for name, parameter in declared.items() if parameter.trained]
        self.assign_groups(declared)
        self.trained_size = self.groups[-1].span.stop if self.groups else 0

    def assign_groups(self, declared: dict[str, Parameter]) -> None:
        """Group the parameters by learning rate factor and penalty, preserving the layout."""
        self.declared = declared
        self.penalties = [(self.spans[n], p.l1, p.l2) for n, p in declared.items() if p.l1 or p.l2]
        self.groups: list[Group] = []
        groups = itertools.groupby(self.spans, lambda name: _get_group_key(declared[name]))
        for (is_statistic, decays, factor), names in groups:
            spans = [self.spans[name] for name in names]
            if not is_statistic:
                span = slice(spans[0].start, pad_to_cache_line(spans[-1].stop))
                self.groups.append(Group(span, decays, factor))

    def initialize_values(self, rng: np.random.Generator) -> None:
        for name, parameter in self.declared.items():
            self[name][...] = parameter.draw_initial_values(rng)

    def __getitem__(self, name: str) -> Array:
        return self.get_view(name, self.values)

    def get_view(self, name: str, buffer: Vector) -> Array:
        """Return the parameter `name` as a view of `buffer`, which has the layout of `values`."""
        return buffer[self.spans[name]].reshape(self.declared[name].shape)

    def allocate_buffers(self, count: int) -> Array:
        """Return zeroed buffers of shape (count, trained_size)."""
        return aligned_zeros((count, self.trained_size), self.values.dtype)

    def add_penalty(self, total: Vector) -> None:
        for span, l1, l2 in self.penalties:
            penalty_forward(self.values[span], total, l1, l2)


@kernel
def penalty_forward(w: Vector, total: Vector, l1: float, l2: float) -> None:
    """total += l1 sum(|w|) + l2 sum(w^2)"""
    penalty = 0.0
    for i in range(w.size):
        penalty += l1 * abs(w[i]) + l2 * w[i] * w[i]
    total[0] += penalty


@kernel
def penalty_backward(w: Vector, dw: Vector, l1: float, l2: float) -> None:
    """dw += l1 sign(w) + 2 l2 w"""
    for i in range(w.size):
        dw[i] += l1 * sign(w[i]) + 2.0 * l2 * w[i]
