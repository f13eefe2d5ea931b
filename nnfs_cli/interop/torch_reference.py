"""A PyTorch implementation of a model, with the same weights, as a reference for gradients."""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.nn.workspace import Context, Workspace
from nnfs_cli.training.gradcheck import ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE, Objective
from nnfs_cli.training.model import Model
from nnfs_cli.utils.components import get_field_values
from nnfs_cli.utils.errors import InputError

# Each function receives x, and then the layer's fields.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "relu": functional.relu,
    "leaky_relu": functional.leaky_relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "elu": functional.elu,
    "selu": functional.selu,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "softplus": functional.softplus,
    "mish": functional.mish,
    "log_softplus": lambda x, floor: torch.log(functional.softplus(x) + floor),
    "gate": lambda x: x[:, : x.shape[1] // 2] * functional.silu(x[:, x.shape[1] // 2 :]),
    "rescale": lambda x, mean, std: (x - mean) / std,
    "flatten": lambda x: x.flatten(1),
    "max_pool": lambda x, size: _apply_channels_first(functional.max_pool2d, x, size),
    "average_pool": lambda x, size: _apply_channels_first(functional.avg_pool2d, x, size),
    "global_average_pool": lambda x: x.mean(dim=(1, 2)),
    "linear": lambda x: x,
    "softmax": lambda x: functional.softmax(x, dim=1),
}
# Each function maps (outputs, targets, *fields) to a loss per row or per output.
LOSSES: dict[str, Callable[..., Tensor]] = {
    "mse": lambda y, t: functional.mse_loss(y, t, reduction="none"),
    "mae": lambda y, t: functional.l1_loss(y, t, reduction="none"),
    "huber": lambda y, t, delta: functional.huber_loss(y, t, reduction="none", delta=delta),
    "quantile": lambda y, t, q: torch.maximum(q * (t - y), (q - 1) * (t - y)),
    "poisson": lambda y, t: (
        2 * (functional.poisson_nll_loss(y, t, reduction="none") + t.xlogy(t) - t)
    ),
    "gamma": lambda y, t: 2 * (torch.log(y.exp() / t) + t / y.exp() - 1),
    "tweedie": lambda y, t, p: (
        2
        * (
            t ** (2 - p) / ((1 - p) * (2 - p))
            - t * y.exp() ** (1 - p) / (1 - p)
            + y.exp() ** (2 - p) / (2 - p)
        )
    ),
    "binary_crossentropy": lambda y, t, smoothing: functional.binary_cross_entropy_with_logits(
        y, t * (1 - smoothing) + smoothing / 2, reduction="none"
    ),
    "categorical_crossentropy": lambda y, t, smoothing: functional.cross_entropy(
        y, t, reduction="none", label_smoothing=smoothing
    )[:, None],
}


class TorchReference:
    """Computes a model's training loss in PyTorch, from a copy of its tensors."""

    def __init__(self, model: Model) -> None:
        self.model, declared = model, model.network.parameters.declared
        self.tensors = {
            name: torch.tensor(array, requires_grad=declared[name].trained)
            for name, array in model.tensors().items()
        }

    def compute_loss(self, X: Any, y: Any, row_weights: Any = None) -> Tensor:
        dtype, loss = getattr(torch, self.model.precision), self.model.loss
        x, targets = (torch.tensor(np.reshape(a, (len(a), -1)), dtype=dtype) for a in (X, y))
        network = self.model.network
        outputs = self.forward(network.body, x.reshape(-1, *network.row_shape))
        if targets.shape[1] < outputs.shape[1]:
            targets = functional.one_hot(targets[:, 0].long(), outputs.shape[1]).to(dtype)
        if vars(type(loss)).get("name") not in LOSSES:
            raise InputError(f"the loss {type(loss).__name__} has no PyTorch reference.")
        row_losses = LOSSES[loss.name](outputs, targets, *get_field_values(loss)).mean(dim=1)
        weights = torch.tensor(np.ones(len(x)) if row_weights is None else row_weights, dtype=dtype)
        return (row_losses * weights).sum() / weights.sum() + self._compute_penalty()

    def forward(self, layers: Sequence[Layer], x: Tensor, path: str = "layers") -> Tensor:
        for index, layer in enumerate(layers):
            x = self._forward_layer(layer, x, f"{path}.{index}")
        return x

    def _forward_layer(self, layer: Any, x: Tensor, path: str) -> Tensor:
        p = SimpleNamespace(**{name: self.tensors[f"{path}.{name}"] for name in layer.bound})
        match vars(type(layer)).get("name"):  # a subclass does not inherit its parent's reference
            case name if name in FUNCTIONS:
                return FUNCTIONS[name](x, *get_field_values(layer))
            case "dense":
                return functional.linear(x, p.weights.T, p.biases)
            case "conv2d":
                filters = (p.weights.permute(3, 2, 0, 1), p.biases, layer.stride)
                return _apply_channels_first(functional.conv2d, _pad_images(x, layer), *filters)
            case "random_shift" | "random_flip":
                indices = torch.arange(x.numel()).reshape(x.shape)
                return x.flatten()[self._run_nnet_layer(layer, indices, path).long()]
            case "scale":
                return x * p.weights
            case "clip":
                z = torch.clamp(x[:, : len(p.low)], p.low, p.high)
                return torch.cat([z / (1 + (z / 3) ** 2).sqrt(), x[:, z.shape[1] :]], dim=1)
            case "dropout":
                return x * self._run_nnet_layer(layer, torch.ones(x.shape), path)
            case "residual":
                return x + self.forward(layer.layers, x, path)
            case "layer_norm":
                return functional.layer_norm(x, x.shape[1:], p.weights, p.biases, layer.epsilon)
            case "batch_norm":
                tensors = p.running_mean, p.running_variance, p.weights, p.biases
                options = x[..., 0].numel() > 1, layer.momentum, layer.epsilon
                return _apply_channels_first(functional.batch_norm, x, *tensors, *options)
            case "category_embedding":
                numeric_count = x.shape[1] - len(layer.levels)
                codes = x[:, numeric_count:]
                codes = codes.long() * (codes < torch.tensor(layer.levels))
                codes += torch.tensor(np.cumsum([0, *layer.levels])[:-1])
                vectors = functional.embedding(codes, p.weights)
                return torch.cat([x[:, :numeric_count], vectors.flatten(1)], dim=1)
            case "radial_basis":
                differences = (x[:, layer.columns or slice(None), None] - p.centres).abs()
                distances = p.scales @ differences.minimum(p.caps[:, None])
                return torch.exp(-torch.sqrt(distances + 1e-4))
            case "periodic_embedding":
                cycles = x[:, : len(p.weights), None] * p.frequencies + p.phases
                return _insert_embeddings(x, torch.cos(math.tau * cycles), p.weights)
            case "piecewise_linear_embedding":
                basis = (x[:, : len(p.weights), None] - p.centres) * p.slopes
                return _insert_embeddings(x, functional.hardtanh(basis, -0.5, 0.5), p.weights)
        raise InputError(f"{path} is a {type(layer).__name__}, which has no PyTorch reference.")

    def _run_nnet_layer(self, layer: Layer, x: Tensor, path: str) -> Tensor:
        """Run nnet's `layer` on `x`, so that both implementations use the same random values."""
        workspace = Workspace(Context(self.model.network.parameters, True, self.model.seed), path)
        workspace.x = x.numpy().astype(self.model.precision)
        return torch.tensor(layer.run_forward(workspace))

    def _compute_penalty(self) -> Tensor | float:
        total: Tensor | float = 0.0
        for path, layer in self.model.network.layers_by_path.items():
            if layer.name == "dense":
                w, b = self.tensors[f"{path}.weights"], self.tensors[f"{path}.biases"]
                total += layer.weight_l1 * w.abs().sum() + layer.weight_l2 * w.square().sum()
                total += layer.bias_l1 * b.abs().sum() + layer.bias_l2 * b.square().sum()
            elif layer.name in ("category_embedding", "conv2d"):
                total += layer.weight_l2 * self.tensors[f"{path}.weights"].square().sum()
        return total


def _apply_channels_first(function: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
    return function(x.movedim(-1, 1), *arguments).movedim(1, -1)


def _pad_images(x: Tensor, layer: Any) -> Tensor:
    """Apply `same` padding to `x`, which PyTorch does not support with a stride."""
    if layer.padding == "valid":
        return x
    edges = [0, 0]
    for length in x.shape[2], x.shape[1]:
        total = max((math.ceil(length / layer.stride) - 1) * layer.stride + layer.size - length, 0)
        edges += [total // 2, total - total // 2]
    return functional.pad(x, edges)


def _insert_embeddings(x: Tensor, basis: Tensor, weights: Tensor) -> Tensor:
    embedded = torch.einsum("rcb,cub->rcu", basis, weights).flatten(1)
    return torch.cat([x[:, : len(weights)], embedded, x[:, len(weights) :]], dim=1)


class Comparison(NamedTuple):
    loss: float
    torch_loss: float
    differences: dict[str, float]  # maximum absolute gradient difference per parameter
    is_close: bool


def compare_with_torch(model: Model, X: Any, y: Any, row_weights: Any = None) -> Comparison:
    """Compare the loss and gradients of `model` on one batch with PyTorch's, in float64."""
    objective = Objective(model, X, y, row_weights)
    reference = TorchReference(objective.model)
    torch_loss = reference.compute_loss(X, y, row_weights)
    torch_loss.backward()
    loss, gradients = objective.compute_loss(), objective.compute_gradients()
    pairs = {name: (g, np.asarray(reference.tensors[name].grad)) for name, g in gradients.items()}
    compared: list[tuple[Any, Any]] = [(loss, torch_loss.item()), *pairs.values()]
    is_close = all(np.allclose(a, b, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE) for a, b in compared)
    differences = {name: float(np.abs(a - b).max(initial=0)) for name, (a, b) in pairs.items()}
    return Comparison(loss, torch_loss.item(), differences, is_close)
