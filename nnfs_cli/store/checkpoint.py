"""checkpoint.safetensors: the complete training state of an unfinished run."""

import re
from typing import NamedTuple

from nnfs_cli.config import Config, RawConfig
from nnfs_cli.config.loading import remove_paths
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.store.history import save_history
from nnfs_cli.store.migrations import Tensors, migrate_config, pack_file, read_file
from nnfs_cli.store.run_directory import CHECKPOINT, CONFIG, RunDirectory
from nnfs_cli.store.serialization import deserialize, serialize
from nnfs_cli.utils.components import to_dict
from nnfs_cli.utils.errors import InputError, warn
from nnfs_cli.utils.files import FileInUse

# Stored name: name in `Fit.get_state`. A tensor's key consists of these names and indices.
# fmt: off
STATE_NAMES = {
    "values": "values", "moments": "moments", "average": "average", "order": "order",
    "clocks": "clocks", "totals": "totals", "schedule": "schedule", "history": "history",
    "epoch": "epoch", "halt": "halt", "best_epoch": "best_epoch", "best_values": "best_values",
    "snapshot_epochs": "snapshot_epochs", "snapshots": "snapshots", "position": "position",
    "stopping": "stopping", "parameters": "parameters", "curve": "curve", "judged": "judged",
}
# fmt: on


class Checkpoint(NamedTuple):
    seconds: float  # elapsed training time
    encoder: Encoder | None  # None if the encoder must be refitted
    has_cross_stopping: bool
    state: Tensors


def save_checkpoint(directory: RunDirectory, fit: Fit, seconds: float) -> None:
    description = {
        "seconds": seconds,
        "config": _get_training_settings(fit.plan.config),
        "encoder": serialize(fit.plan.data.encoder),
        "cross_stopping": fit.has_cross_stopping,
    }
    tensors = _rename_tensors(fit.get_state(), {name: key for key, name in STATE_NAMES.items()})
    try:
        directory.write_file(CHECKPOINT, pack_file(description, tensors))
        save_history(directory, fit.history, is_final=False)
    except FileInUse as error:
        warn("file_in_use", f"{error.filename}  {error.strerror}. Locked files are not updated.")


def read_checkpoint(directory: RunDirectory) -> Checkpoint | None:
    path = directory.path / CHECKPOINT
    if not path.exists():
        return None
    try:
        description, tensors = read_file(path)
        if "config" not in description:
            raise InputError(f"{path}  is not a checkpoint: the `config` key is missing.")
    except InputError as error:
        error.add_note(f"Delete {path}, and `nnet resume` will restart the run.")
        raise
    configs = directory.read_config(), RawConfig(description["config"])
    current, saved = (_get_training_settings(migrate_config(raw).to_config()) for raw in configs)
    if changed := [key for key in current if current[key] != saved[key]]:
        raise InputError(
            f"{directory.path / CONFIG}  {', '.join(changed)} changed since the checkpoint. "
            "Revert the change, or train a new run from this file."
        )
    return Checkpoint(
        seconds=description["seconds"],
        encoder=deserialize(Encoder, description["encoder"]),
        has_cross_stopping=description["cross_stopping"],
        state=_rename_tensors(tensors, STATE_NAMES),
    )


def _rename_tensors(tensors: Tensors, names: dict[str, str]) -> Tensors:
    return {
        re.sub("[a-z_]+", lambda match: names[match[0]], key): array
        for key, array in tensors.items()
    }


def _get_training_settings(config: Config) -> dict:
    """Return the settings that affect training: all except the paths and `threshold`."""
    return remove_paths(to_dict(config)) | {"threshold": None}
