"""Partition a batch into per-thread shards and cache-sized tiles. Under replay, this code runs
once, to be recorded."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from nnfs_cli.engine import Stage, Vector, aligned_zeros, kernel
from nnfs_cli.engine.arrays import FALSE_SHARING_BYTES, split_range
from nnfs_cli.engine.vectors import add_in_place
from nnfs_cli.nn.backprop import backpropagate
from nnfs_cli.nn.data_loader import Batch, DataLoader
from nnfs_cli.nn.layers.stack import forward
from nnfs_cli.nn.losses import Loss
from nnfs_cli.nn.network import Network
from nnfs_cli.nn.workspace import Context, Workspace
from nnfs_cli.training import history

if TYPE_CHECKING:
    from nnfs_cli.training.model import Model

STEP, TRAIN_CURSOR, VALIDATION_CURSOR = range(3)
SAVED_COUNTERS = 8  # the counters stored per shard in a checkpoint, used or not
COUNTERS = {  # keyed by `training`: the indices of the cursor, the loss and the correct count
    True: (TRAIN_CURSOR, history.TRAIN_LOSS, history.TRAIN_ACCURACY),
    False: (VALIDATION_CURSOR, history.VALIDATION_LOSS, history.VALIDATION_ACCURACY),
}
TILE_ELEMENTS = 40_000  # activations that fit in a core's L2 cache, with their gradients
IMAGE_TILE_ELEMENTS = 160_000
MAX_TILES, MAX_TILE_ROWS = 64, 2048
MAX_TILE_OUTPUTS = 2**18  # the loss needs several arrays of this size
MIN_SHARD_ROWS, MIN_SHARD_COST = 8, 100_000  # the minimum per shard for threads to be faster

Section = tuple[list[Stage], int]  # the stages of a program step, and its repeat count


class Shards:
    """Counters, totals and gradients, with one array row per shard to avoid false sharing."""

    def __init__(self, network: Network, count: int, step: int = 0) -> None:
        self.count = count
        self.counters = aligned_zeros((count, FALSE_SHARING_BYTES // 8), np.int64)
        self.counters[:, STEP] = step
        self.totals = aligned_zeros((count, FALSE_SHARING_BYTES // 8), np.float64)
        self.gradients = network.parameters.allocate_buffers(count)
        self.tile_gradients = network.parameters.allocate_buffers(count)


def count_useful_shards(network: Network, rows: int, threads: int) -> int:
    return max(1, min(threads, rows // MIN_SHARD_ROWS, rows * network.row_cost // MIN_SHARD_COST))


def is_partitioned_by_weights(network: Network, rows: int) -> bool:
    """Return whether to partition the weights across threads instead of the rows."""
    weights = min(network.row_cost, network.parameters.trained_size)
    # A convolution uses each weight many times, and its products are not shared.
    return 3 * rows * network.activation_count < weights and network.row_cost < 1.25 * weights


def choose_tile_rows(network: Network) -> int:
    """Return the rows per tile. Large weight matrices need more rows to amortize loads."""
    activations = network.activation_count
    if network.shape.is_image and 96 * activations > IMAGE_TILE_ELEMENTS:
        element_count = max(IMAGE_TILE_ELEMENTS, network.parameters.trained_size)
        # One image's patches fill a matrix product. A power of two divides most batch sizes.
        return 2 ** (element_count // activations).bit_length()
    rows = max(TILE_ELEMENTS // activations, network.row_cost // activations * 8)
    return max(min(rows, MAX_TILE_ROWS, MAX_TILE_OUTPUTS // network.outputs), 96) // 48 * 48


class ShardedBatch:
    """The next `rows` rows of `loader`, split into one shard per thread and then into tiles.

    With `by_weights`, the rows are not sharded and the threads share each large matrix product.
    """

    def __init__(
        self,
        model: "Model",
        loader: DataLoader,
        rows: int,
        shards: Shards,
        training: bool,
        monitored: Loss | None = None,
        by_weights: bool = False,
    ) -> None:
        self.model, self.network, self.loader = model, model.network, loader
        self.rows, self.shards, self.training, self.monitored = rows, shards, training, monitored
        shard_count = 1 if by_weights else count_useful_shards(self.network, rows, shards.count)
        self.parts = split_range(rows, shard_count)
        self._fork_width = shards.count if by_weights else 1
        self._shared: dict[Any, Any] = {}
        self._workspaces: dict[tuple[int, int], tuple[Workspace, Batch]] = {}

    @property
    def stage(self) -> Stage:
        return Stage(self.run_shard, len(self.parts), self._fork_width)

    def run_shard(self, shard: int) -> None:
        part, gradients = self.parts[shard], self.shards.gradients[shard]
        rows, network = part.stop - part.start, self.network
        tiles = min(math.ceil(rows / choose_tile_rows(network)), MAX_TILES)
        if self.training and (network.mixes_rows or network.select_mode() != "replayed"):
            tiles = 1  # the layers need the whole shard
        first, *others = split_range(rows, tiles, part.start)
        self._run_tile(shard, first, gradients)
        for tile in others:
            self._run_tile(shard, tile, self.shards.tile_gradients[shard])
            if self.training:
                add_in_place(gradients, self.shards.tile_gradients[shard])

    def _run_tile(self, shard: int, tile: slice, gradients: Vector) -> None:
        network, accuracy = self.network, self.model.accuracy
        counters, totals = self.shards.counters[shard], self.shards.totals[shard]
        workspace, batch = self._get_workspace(shard, tile.stop - tile.start)
        workspace.context.first_row, workspace.context.gradients = tile.start, gradients
        cursor, loss, correct_count = COUNTERS[self.training]

        self.loader.fill_batch(batch, tile.start, counters[cursor, ...])
        if self.training:
            y = backpropagate(network, batch, workspace, totals[loss:])
        else:
            y = forward(network.body, batch.x, workspace)
            network.loss.differentiate(y, batch, workspace.get_output_gradient(y), totals[loss:])
        accuracy.accumulate_correct_count(
            y, batch.targets, bool(network.head), totals[correct_count:]
        )
        if self.monitored:
            if not self.monitored.link.outputs_probabilities:  # this loss requires head outputs
                y = forward(network.head, y, workspace.enter_child(len(network.body), y))
            dy = workspace.get_output_gradient(y)
            self.monitored.differentiate(y, batch, dy, totals[history.MONITORED :])

    def _get_workspace(self, shard: int, rows: int) -> tuple[Workspace, Batch]:
        if (shard, rows) not in self._workspaces:
            context = Context(
                self.network.parameters,
                self.training,
                seed=self.model.seed,
                step=self.shards.counters[shard, STEP, ...],
                batch_rows=self.rows,
                shard=shard,
                shards=len(self.parts),
                shared=self._shared,
            )
            batch = self.loader.allocate_batch(rows, self.network.outputs, self.rows)
            self._workspaces[shard, rows] = Workspace(context), batch
        return self._workspaces[shard, rows]


def build_validation_sections(
    model: "Model", loader: DataLoader, shards: Shards, monitored: Loss | None
) -> list[Section]:
    """Return the program sections that accumulate validation metrics over `loader`."""

    def build_stages(rows: int) -> list[Stage]:
        batch = ShardedBatch(model, loader, rows, shards, training=False, monitored=monitored)

        def score_and_advance(shard: int) -> None:
            if shard < len(batch.parts):
                batch.run_shard(shard)
            advance_counters(shards.counters[shard], 0, VALIDATION_CURSOR, rows, len(loader.order))

        return [Stage(score_and_advance, shards.count)]

    sizes = split_into_batches(len(loader.order), choose_tile_rows(model.network) * shards.count)
    return [(build_stages(rows), repeats) for rows, repeats in sizes]


def split_into_batches(rows: int, size: int) -> list[tuple[int, int]]:
    """Return (batch size, repeat count) for the full batches and the final partial batch."""
    return [pair for pair in ((size, rows // size), (rows % size, 1)) if all(pair)]


@kernel
def advance_counters(counters: Vector, steps: int, cursor: int, rows: int, end: int) -> None:
    counters[STEP] += steps
    counters[cursor] = counters[cursor] + rows if counters[cursor] + rows < end else 0
