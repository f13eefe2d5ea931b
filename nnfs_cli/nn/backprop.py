"""Backpropagation: forward pass, loss, backward pass, update, and the training loop.

`Model.train` records and replays the same calls that `train` makes eagerly.
"""

import math
from typing import Protocol

import numpy as np

from nnfs_cli.engine import Matrix, Scalar, Vector
from nnfs_cli.engine.random import shuffle_indices
from nnfs_cli.nn.data_loader import Batch, DataLoader, Examples
from nnfs_cli.nn.layers.stack import backward, forward
from nnfs_cli.nn.network import Network
from nnfs_cli.nn.optimizers import Optimizer
from nnfs_cli.nn.parameter_shard import ParameterShard
from nnfs_cli.nn.parameters import penalty_backward
from nnfs_cli.nn.schedules import Schedule, Timing
from nnfs_cli.nn.workspace import Context, Workspace


def backpropagate(network: Network, batch: Batch, workspace: Workspace, loss: Vector) -> Matrix:
    """Compute every parameter's gradient, add the batch's loss to `loss`, and return the logits."""
    y = forward(network.body, batch.x, workspace)
    dy = workspace.get_output_gradient(y)
    network.loss.differentiate(y, batch, dy, loss)
    workspace.dx = backward(network.body, dy, workspace)
    return y


def update_parameters(
    optimizer: Optimizer,
    state: Matrix,
    g: Vector,
    rate: Scalar,
    step: Scalar,
    shard: ParameterShard,
) -> None:
    """Apply one `optimizer` step to the weights in `shard`, given their gradients `g`."""
    w = shard.parameters.values
    add_penalty_gradients(w, g, shard)
    if optimizer.clip_norm:
        shard.clip_gradients(g, optimizer.clip_norm)
    for span, update in shard.iterate_groups(rate, step):
        optimizer.update(w[span], g[span], list(state[:, span]), update)


def add_penalty_gradients(w: Vector, g: Vector, shard: ParameterShard) -> None:
    for span, l1, l2 in shard.iterate_penalties():
        penalty_backward(w[span], g[span], l1, l2)


class Trainable(Protocol):
    """The subset of the `Model` interface that `train` uses."""

    optimizer: Optimizer
    optimizer_state: Matrix
    schedule: Schedule
    seed: int
    updates: int

    def ensure_network(self, X: Matrix) -> Network: ...
    def prepare_network(self, loader: DataLoader) -> None: ...


def train(model: Trainable, X: Matrix, y: Matrix, epochs: int, batch_size: int) -> list[float]:
    """Train a new model on one thread, without validation. Return the mean loss of each epoch."""
    network, optimizer, schedule = model.ensure_network(X), model.optimizer, model.schedule
    parameters, loader = network.parameters, network.create_loader(Examples(X, y))
    model.prepare_network(loader)
    (g,), step, rate = parameters.allocate_buffers(1), np.array(0, np.int64), np.zeros(1, float)
    shard = ParameterShard(parameters)
    batch_count, losses = math.ceil(len(X) / batch_size), np.zeros((epochs, 1), float)
    timing, schedule_state = Timing(0, epochs * batch_count, batch_count), schedule.create_state()
    for epoch in range(epochs):
        if batch_count > 1:
            shuffle_indices(loader.order, model.seed % 2**63, step)
        for batch in loader.iterate_batches(batch_size, network.outputs):
            workspace = Workspace(Context(parameters, True, model.seed, step, g, batch.size))
            backpropagate(network, batch, workspace, losses[epoch])
            schedule.set_rate(optimizer, step, timing, schedule_state, out=rate)
            update_parameters(optimizer, model.optimizer_state, g, rate.reshape(()), step, shard)
            step += 1
    model.updates = int(step)
    return list(losses.ravel() / len(X))
