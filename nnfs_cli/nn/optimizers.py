"""Optimizers: update rules for the weights w, given their gradients g."""

import math
from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

import numpy as np

from nnfs_cli.engine import Scalar, Vector, kernel
from nnfs_cli.utils.components import (
    BelowOne,
    ComponentRegistry,
    NonNegative,
    Positive,
    kernel_component,
    settings,
)


class Update(NamedTuple):
    """The step-dependent arguments of `Optimizer.update` for one parameter group."""

    rate: Scalar  # the learning rate, after the schedule and `learning_rate_factor`
    step: Scalar  # the number of previous updates
    decays: bool  # whether weight decay applies


class Optimizer(ComponentRegistry):
    state_size: ClassVar[int] = 1  # the number of state values per weight
    state_names: ClassVar[tuple[str, ...]] = ()  # the state names in the class docstring

    learning_rate: float = 0.001
    decay: float = 0.0
    clip_norm: float | None = None

    def update(self, w: Vector, g: Vector, state: list[Vector], now: Update) -> None:
        """Update `w` in place. `state` has `state_size` arrays shaped like `w`, initially 0."""
        raise NotImplementedError


@settings
class _OptimizerSettings:
    learning_rate: Positive = 0.001
    """The step size."""
    _: KW_ONLY
    decay: NonNegative = 0.0
    """After t updates, the learning rate is divided by `1 + decay * t`."""
    clip_norm: Positive | None = None
    """Clips the global L2 norm of the gradients to this value."""


@kernel_component
class SGD(_OptimizerSettings, Optimizer):
    """v = momentum * v - rate * g; w += v, or with `nesterov` w += momentum * v - rate * g"""

    state_names = ("v",)

    learning_rate: Positive = 0.01
    """The step size."""
    _: KW_ONLY
    momentum: BelowOne = 0.0
    """The decay rate of the velocity `v`."""
    nesterov: bool = False
    """Use Nesterov momentum: `w += momentum * v - rate * g`."""

    def update(self, w: Vector, g: Vector, state: list[Vector], now: Update) -> None:
        if self.momentum:
            apply_momentum_step(w, g, state[0], now.rate, self.momentum, self.nesterov)
        else:
            apply_sgd_step(w, g, now.rate)


@kernel
def apply_sgd_step(w: Vector, g: Vector, rate: float) -> None:
    for i in range(w.size):
        w[i] -= rate * g[i]


@kernel
def apply_momentum_step(
    w: Vector, g: Vector, v: Vector, rate: float, momentum: float, nesterov: bool
) -> None:
    for i in range(w.size):
        v[i] = momentum * v[i] - rate * g[i]
        w[i] += momentum * v[i] - rate * g[i] if nesterov else v[i]


@kernel_component
class Adagrad(_OptimizerSettings, Optimizer):
    """c += g^2; w -= rate * g / (sqrt(c) + epsilon)"""

    state_names = ("c",)

    learning_rate: Positive = 0.01
    """The step size."""
    _: KW_ONLY
    epsilon: Positive = 1e-7
    """The term added to the denominator for numerical stability."""

    def update(self, w: Vector, g: Vector, state: list[Vector], now: Update) -> None:
        apply_adaptive_step(w, g, state[0], now.rate, 1.0, 1.0, self.epsilon)


@kernel_component
class RMSprop(_OptimizerSettings, Optimizer):
    """c = rho * c + (1 - rho) * g^2; w -= rate * g / (sqrt(c) + epsilon)"""

    name, state_names = "rmsprop", ("c",)

    _: KW_ONLY
    rho: BelowOne = 0.9
    """The decay rate of the squared-gradient average. PyTorch's `alpha`, which defaults to 0.99."""
    epsilon: Positive = 1e-7
    """The term added to the denominator for numerical stability."""

    def update(self, w: Vector, g: Vector, state: list[Vector], now: Update) -> None:
        apply_adaptive_step(w, g, state[0], now.rate, self.rho, 1 - self.rho, self.epsilon)


@kernel
def apply_adaptive_step(
    w: Vector,
    g: Vector,
    c: Vector,
    rate: float,
    cache_decay: float,
    gradient_weight: float,
    epsilon: float,
) -> None:
    for i in range(w.size):
        c[i] = cache_decay * c[i] + gradient_weight * g[i] * g[i]
        w[i] -= rate * g[i] / (math.sqrt(c[i]) + epsilon)


@kernel_component
class Adam(_OptimizerSettings, Optimizer):
    """m = beta1 * m + (1 - beta1) * g; v = beta2 * v + (1 - beta2) * g^2;
    w -= rate * (m / (1 - beta1^t)) / (sqrt(v / (1 - beta2^t)) + epsilon), at step t.
    """

    state_size, state_names = 2, ("m", "v")

    _: KW_ONLY
    beta1: BelowOne = 0.9
    """The decay rate of the first moment estimate."""
    beta2: BelowOne = 0.999
    """The decay rate of the second moment estimate."""
    epsilon: Positive = 1e-7
    """The term added to the denominator for numerical stability. PyTorch's is 1e-8."""

    def update(self, w: Vector, g: Vector, state: list[Vector], now: Update) -> None:
        complements = 1 - self.beta1, 1 - self.beta2
        decay = self._get_weight_decay(now)
        apply_adam_step(w, g, *state, now.rate, now.step, *complements, self.epsilon, decay)

    def _get_weight_decay(self, now: Update) -> float:
        return 0.0


@kernel_component
class AdamW(Adam):
    """Adam, after `w -= rate * weight_decay * w`, which skips biases and gains;
    m = beta1 * m + (1 - beta1) * g; v = beta2 * v + (1 - beta2) * g^2;
    w -= rate * (m / (1 - beta1^t)) / (sqrt(v / (1 - beta2^t)) + epsilon), at step t.
    """

    name = "adamw"

    _: KW_ONLY
    weight_decay: NonNegative = 0.01
    """The decoupled weight decay coefficient."""

    def _get_weight_decay(self, now: Update) -> float:
        return self.weight_decay if now.decays else 0.0


@kernel
def apply_adam_step(
    w: Vector,
    g: Vector,
    m: Vector,
    v: Vector,
    rate: float,
    step: int,
    one_minus_beta1: float,
    one_minus_beta2: float,
    epsilon: float,
    weight_decay: float,
) -> None:
    """Apply an Adam update. Accepts 1 - beta, since float32 loses precision for beta near 1."""
    dtype, t = w.dtype.type, step + 1
    m_correction = dtype(-1 / math.expm1(t * np.log1p(-one_minus_beta1)))
    v_correction = dtype(-1 / math.expm1(t * np.log1p(-one_minus_beta2)))
    for i in range(w.size):
        m[i] += one_minus_beta1 * (g[i] - m[i])
        v[i] += one_minus_beta2 * (g[i] * g[i] - v[i])
        direction = m[i] * m_correction / (math.sqrt(v[i] * v_correction) + epsilon)
        w[i] -= rate * (direction + weight_decay * w[i])
