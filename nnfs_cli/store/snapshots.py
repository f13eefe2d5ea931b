"""snapshots.safetensors: one network's parameters at selected epochs."""

from pathlib import Path

import numpy as np

from nnfs_cli.store.migrations import pack_file, read_file
from nnfs_cli.store.run_directory import make_corrupt_error
from nnfs_cli.training.model import Model
from nnfs_cli.training.trainer import Trainer

Weights = dict[str, np.ndarray]  # by name, as in `Model.tensors`


def pack_snapshots(trainer: Trainer) -> bytes:
    """Store each parameter by name, with shape (epochs, *parameter shape)."""
    epochs, rows = trainer.snapshots.get_arrays(trainer.epoch).values()
    parameters = trainer.model.network.parameters
    tensors = {
        name: np.stack([parameters.get_view(name, row) for row in rows])
        for name in parameters.declared
    }
    return pack_file({"epochs": epochs.tolist()}, tensors)


def read_snapshots(path: Path, model: Model) -> dict[int, Weights]:
    """Return the weights by epoch, after checking their shapes against `model`."""
    description, tensors = read_file(path)
    epochs = description.get("epochs", [])
    shapes = {name: (len(epochs), *array.shape) for name, array in model.tensors().items()}
    if not epochs or shapes != {name: array.shape for name, array in tensors.items()}:
        raise make_corrupt_error(path)
    return {
        epoch: {name: array[index] for name, array in tensors.items()}
        for index, epoch in enumerate(epochs)
    }
