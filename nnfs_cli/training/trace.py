"""Trace one training step on a copy of a model, recording every intermediate array."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnfs_cli.engine import Array
from nnfs_cli.nn.backprop import backpropagate, update_parameters
from nnfs_cli.nn.data_loader import DataLoader, Examples
from nnfs_cli.nn.layers.activations import Activation
from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.nn.losses import Loss
from nnfs_cli.nn.parameter_shard import ParameterShard
from nnfs_cli.nn.schedules import Timing
from nnfs_cli.nn.workspace import Context, Workspace
from nnfs_cli.training.model import Model
from nnfs_cli.utils.components import ComponentRegistry, to_dict


@dataclass
class ComponentTrace:
    """A component's name, settings and equations. Equations are read from docstrings."""

    name: str
    settings: dict[str, Any]
    equation: str
    gradient_equation: str


@dataclass
class LayerTrace(ComponentTrace):
    """A layer's arrays. `dy` and `dx` are None if the backward pass skips the layer."""

    x: Array
    y: Array | None = None
    dy: Array | None = None
    dx: Array | None = None


@dataclass
class LossTrace(ComponentTrace):
    y: Array
    link: str | None  # the activation that the loss applies itself
    outputs: Array  # link(y)
    targets: Array
    row_weights: Array
    value: float
    penalty: float
    dy: Array


@dataclass
class ParameterTrace:
    """A parameter's update. A statistic, such as a running mean, has only `before` and `after`."""

    before: Array
    after: Array
    gradient: Array | None = None  # from the layer's backward pass
    full_gradient: Array | None = None  # after penalties and clipping
    l1: float = 0.0
    l2: float = 0.0
    rate: float | None = None
    state_before: dict[str, Array] = field(default_factory=dict)  # the optimizer's state
    state_after: dict[str, Array] = field(default_factory=dict)


@dataclass
class Trace:
    step: int  # one-based
    layers: dict[str, LayerTrace]  # by path, with a block before the layers inside it
    loss: LossTrace
    optimizer: ComponentTrace
    rate: float  # after the schedule
    parameters: dict[str, ParameterTrace]


def trace_step(model: Model, X: Any, y: Any, row_weights: Any = None) -> Trace:
    """Trace the step that `model.train(X, y, epochs=1)` would run, without changing `model`."""
    loader = model.ensure_network(X).create_loader(Examples(X, y, row_weights))
    return trace_first_step(model, loader, Timing(model.updates, 1, 1))


def trace_first_step(model: Model, loader: DataLoader, timing: Timing) -> Trace:
    """Trace the first training step under `timing`, using all rows of `loader` as one batch."""
    model = model.copy()
    model.prepare_network(loader)
    network, parameters, optimizer = model.network, model.network.parameters, model.optimizer
    layers: dict[str, LayerTrace] = {}
    for layer in network.layers_by_path.values():
        _add_hooks(layer, layers)
    (batch,) = loader.iterate_batches(len(loader.order), network.outputs)
    (g,), step = parameters.allocate_buffers(1), np.array(model.updates, np.int64)
    total, penalty, rate = np.zeros((3, 1), float)
    before, state = parameters.values.copy(), model.optimizer_state.copy()

    workspace = Workspace(Context(parameters, True, model.seed, step, g, batch.size))
    y = backpropagate(network, batch, workspace, total)
    parameters.add_penalty(penalty)
    gradients = g.copy()
    model.schedule.set_rate(optimizer, step, timing, model.schedule.create_state(), out=rate)
    shard = ParameterShard(parameters)
    update_parameters(optimizer, model.optimizer_state, g, rate.reshape(()), step, shard)

    def trace_parameter(name: str) -> ParameterTrace:
        declared = parameters.declared[name]
        traced = ParameterTrace(parameters.get_view(name, before), parameters[name])
        if declared.trained:
            traced.gradient = parameters.get_view(name, gradients)
            traced.full_gradient = parameters.get_view(name, g)
            traced.l1, traced.l2 = declared.l1, declared.l2
            traced.rate = rate.item() * declared.learning_rate_factor
            names = dict(enumerate(optimizer.state_names))
            for index, (old, new) in enumerate(zip(state, model.optimizer_state, strict=True)):
                if old.any() or new.any():  # SGD without momentum has no state
                    label = names.get(index, f"state[{index}]")
                    traced.state_before[label] = parameters.get_view(name, old)
                    traced.state_after[label] = parameters.get_view(name, new)
        return traced

    loss = LossTrace(
        *_describe_component(model.loss),
        y=y,
        link=network.head[0].label if network.head else None,
        outputs=model.loss.link.transform(y),
        targets=batch.targets,
        row_weights=batch.weights[:, 0],
        value=total.item() / batch.size,
        penalty=penalty.item(),
        dy=workspace.get_output_gradient(y),
    )
    traced = {name: trace_parameter(name) for name in parameters.declared}
    optimizer_trace = ComponentTrace(*_describe_component(optimizer))
    return Trace(model.updates + 1, layers, loss, optimizer_trace, rate.item(), traced)


def _add_hooks(layer: Layer, traces: dict[str, LayerTrace]) -> None:
    """Add hooks that record the inputs, outputs and gradients of `layer` in `traces`."""

    def run_forward(workspace: Workspace) -> Array:
        traces[workspace.path] = LayerTrace(*_describe_component(layer), x=workspace.x.copy())
        y = type(layer).run_forward(layer, workspace)
        traces[workspace.path].y = y.copy()
        return y

    def run_backward(dy: Array, workspace: Workspace) -> Array:
        traces[workspace.path].dy = dy.copy()
        dx = type(layer).run_backward(layer, dy, workspace)
        traces[workspace.path].dx = dx.copy() if len(dx) else None
        return dx

    vars(layer).update(run_forward=run_forward, run_backward=run_backward)


def _describe_component(component: ComponentRegistry) -> tuple[str, dict[str, Any], str, str]:
    cls = type(component)
    settings = dict(config) if isinstance(config := to_dict(component), dict) else {}
    settings.pop("type", None)
    docstrings = cls.__doc__, _get_derivative_docstring(cls)
    equation, gradient_equation = (" ".join((text or "").split()) for text in docstrings)
    return vars(cls).get("name", cls.__name__), settings, equation, gradient_equation


def _get_derivative_docstring(cls: Any) -> str | None:
    """Return the docstring of the method that implements the derivative."""
    if issubclass(cls, Layer):
        return (cls.derivative if cls.backward is Activation.backward else cls.backward).__doc__
    if not issubclass(cls, Loss):
        return None
    overrides = (m for m in ("evaluate", "run_kernel") if getattr(cls, m) is not getattr(Loss, m))
    return getattr(cls, next(overrides, "function")).__doc__
