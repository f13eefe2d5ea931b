"""Snapshots of the weights at selected epochs, for animations."""

import numpy as np

from nnfs_cli.engine import Array, Vector


def select_snapshot_epochs(count: int, last: int) -> list[int]:
    """Return up to `count` geometrically spaced epochs from 0 to `last`."""
    epochs = [0, 1 if count > 2 else last][:count]
    while (remaining := count - len(epochs)) and epochs[-1] < last:
        ratio = (last / epochs[-1]) ** (1 / remaining)
        epochs.append(max(round(epochs[-1] * ratio), epochs[-1] + 1))
    return epochs


class Snapshots:
    """The weights at up to `count` epochs. Disabled if `count` is 0."""

    def __init__(self, count: int, last_epoch: int, initial_values: Vector) -> None:
        self.epochs = np.array(select_snapshot_epochs(count, last_epoch), np.int64)
        self.values = np.zeros((len(self.epochs), len(initial_values)), initial_values.dtype)
        self.values[:1] = initial_values

    def find_next_epoch(self, epoch: int) -> int | None:
        stored_count = self._count_stored_snapshots(epoch)
        return int(self.epochs[stored_count]) if stored_count < len(self.epochs) else None

    def store_weights(self, epoch: int, values: Vector) -> None:
        self.values[self._count_stored_snapshots(epoch) - 1] = values

    def get_arrays(self, epoch: int) -> dict[str, Array]:
        """Return the snapshots up to `epoch`, by checkpoint key."""
        count = self._count_stored_snapshots(epoch)
        arrays = {"snapshot_epochs": self.epochs[:count], "snapshots": self.values[:count]}
        return arrays if count else {}

    def _count_stored_snapshots(self, epoch: int) -> int:
        return int(self.epochs.searchsorted(epoch, "right"))
