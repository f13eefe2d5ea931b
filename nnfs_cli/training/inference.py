"""Forward passes in inference mode."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nnfs_cli.engine import Array, Matrix, Mode, Program, Stage, Vector, aligned_zeros, kernel
from nnfs_cli.engine.cores import count_available_cores, get_thread_pool
from nnfs_cli.engine.tape import interpreting
from nnfs_cli.nn.data_loader import check_finite
from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.nn.layers.stack import forward
from nnfs_cli.nn.network import Network
from nnfs_cli.nn.workspace import Context, Workspace
from nnfs_cli.training.sharded_batch import MAX_TILE_OUTPUTS, choose_tile_rows

MIN_THREAD_COST = 20_000_000  # the minimum number of multiplications per thread
BLOCK_TILES, BLOCK_INPUTS = 8, 2**20  # between returns to Python
SMALL_BATCH_ROWS = 8  # up to this many rows run as one tile
MAX_CACHED_PROGRAMS = 16


class _InferenceBlock:
    """Input and output buffers for a block of rows, and a stage that predicts one tile."""

    def __init__(self, network: Network, layers: Sequence[Layer], tile: int) -> None:
        rows = _count_block_rows(network, tile)
        self.x = aligned_zeros((rows, *network.row_shape), network.precision)
        self.y = aligned_zeros((rows, network.outputs), network.precision)
        self.non_finite = np.zeros(1, network.precision)
        self.cursor = np.zeros(1, np.int64)  # a row cursor, so that one recording serves every tile
        x = aligned_zeros((tile, *network.row_shape), network.precision)
        workspace = Workspace(Context(network.parameters))

        def run(shard: int) -> None:
            read_tile(self.x.reshape(rows, -1), self.cursor, x.reshape(tile, -1))
            accumulate_non_finite_flag(x.ravel(), self.non_finite)
            write_tile(forward(layers, x, workspace), self.cursor, self.y)

        self.stage = Stage(run)

    def load_inputs(self, x: Matrix, padding: int) -> None:
        self.cursor[0] = 0
        self.x[: len(x)] = x
        if padding:
            self.x[len(x) : len(x) + padding] = x[-1]


def _count_block_rows(network: Network, tile: int) -> int:
    max_rows = min(BLOCK_INPUTS // network.inputs, MAX_TILE_OUTPUTS // network.outputs)
    return tile * max(min(max_rows // tile, BLOCK_TILES), 1)


@kernel
def read_tile(block: Matrix, cursor: Vector, tile: Matrix) -> None:
    source = block[cursor[0] :]
    for row in range(tile.shape[0]):
        for unit in range(tile.shape[1]):
            tile[row, unit] = source[row, unit]


@kernel
def write_tile(tile: Matrix, cursor: Vector, block: Matrix) -> None:
    start = cursor[0]
    for row in range(tile.shape[0]):
        for unit in range(tile.shape[1]):
            block[start + row, unit] = tile[row, unit]
    cursor[0] = start + len(tile)


@kernel
def accumulate_non_finite_flag(x: Vector, non_finite: Vector) -> None:
    """Add 0 to `non_finite[0]` if every value of `x` is finite, and NaN otherwise."""
    total = 0.0
    for i in range(x.size):
        total += x[i] - x[i]
    non_finite[0] += total


class Inference:
    """Runs `layers` block by block. Thread-safe."""

    def __init__(self, network: Network, layers: Sequence[Layer]) -> None:
        self.network, self.layers = network, layers
        self._default_tile_rows = choose_tile_rows(network)
        self._idle_programs: dict[object, list[tuple[Program, list[_InferenceBlock]]]] = {}

    def __call__(
        self, x: Matrix, threads: int | None, postprocess: Callable[[Matrix], Array] = np.asarray
    ) -> Array:
        """Return the outputs, applying `postprocess` to each block while it is in the cache."""
        if 0 < len(x) <= SMALL_BATCH_ROWS:
            return postprocess(self.run_networks_jointly((), [x])[0])
        is_replayed = self.network.select_mode() == "replayed"
        # Custom layers must not receive padding rows.
        tile = self._choose_tile_rows(len(x)) if is_replayed else None
        rows = _count_block_rows(self.network, tile) if tile else self._default_tile_rows
        if 0 < len(x) <= rows:
            return postprocess(self.run_networks_jointly((), [x], tile)[0])
        empty = postprocess(np.zeros((0, self.network.outputs), self.network.precision))
        results = np.empty((len(x), *empty.shape[1:]), empty.dtype)
        starts = iter(range(0, len(x), rows))  # a work queue, shared by the threads

        def run_worker() -> None:
            for start in starts:
                part = slice(start, start + rows)
                results[part] = postprocess(
                    self.run_networks_jointly((), [x[part]], tile, full_input=x)[0]
                )

        useful_threads = len(x) * self.network.row_cost // MIN_THREAD_COST
        workers = min(useful_threads, threads or count_available_cores()) - 1 if is_replayed else 0
        jobs = [get_thread_pool().submit(run_worker) for _ in range(workers)]
        run_worker()
        for job in jobs:
            if not job.cancel():  # the task may still be queued if the pool is busy
                job.result()
        return results

    def run_networks_jointly(
        self,
        others: Sequence["Inference"],
        inputs: Sequence[Matrix],
        tile: int | None = None,
        full_input: Matrix | None = None,
    ) -> list[Matrix]:
        """Run this network and `others` in one program, on `inputs` with equal row counts.

        Inputs are padded to a multiple of `tile` rows; the default is a single tile. `full_input`
        is the source array of the slices, so that an error reports the correct row index.
        """
        rows = len(inputs[0])
        tile = tile or rows
        key, padding = (tile, interpreting.get(), Layer.settings_revision, *others), -rows % tile
        try:
            program, blocks = self._idle_programs[key].pop()
        except LookupError:
            program, blocks = _record_program([self, *others], tile)
        for block, x in zip(blocks, inputs, strict=True):
            block.load_inputs(x, padding)
        program.run(0, (rows + padding) // tile)
        for block, x in zip(blocks, inputs, strict=True):
            if block.non_finite[0] != 0:
                check_finite(x if full_input is None else full_input, "X")
        outputs = [block.y[:rows].copy() for block in blocks]
        if len(self._idle_programs) > MAX_CACHED_PROGRAMS:
            self._idle_programs.clear()
        self._idle_programs.setdefault(key, []).append((program, blocks))
        return outputs

    def _choose_tile_rows(self, rows: int) -> int:
        """Return the tile size for `rows` rows. Large inputs reuse the default size's tape."""
        tiles = math.ceil(rows / self._default_tile_rows)
        return math.ceil(rows / tiles) if 0 < tiles <= BLOCK_TILES else self._default_tile_rows


def _record_program(
    passes: Sequence[Inference], tile: int
) -> tuple[Program, list[_InferenceBlock]]:
    blocks = [_InferenceBlock(inference.network, inference.layers, tile) for inference in passes]
    modes = (inference.network.select_mode() for inference in passes)
    mode: Mode = next((mode for mode in modes if mode != "replayed"), "replayed")
    return Program([([block.stage for block in blocks], 1)], mode=mode), blocks
