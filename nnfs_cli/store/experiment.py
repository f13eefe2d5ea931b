"""The run directory of a sweep or a cross-validation.

Its config.yaml is the raw config, since each trial or fold resolves its own defaults.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from nnfs_cli.config import RawConfig
from nnfs_cli.config.loading import dump_raw_config, remove_paths
from nnfs_cli.pipeline.plan import Plan
from nnfs_cli.store.run_directory import CONFIG, RECORD, RunDirectory, create_record, encode_json
from nnfs_cli.utils.errors import InputError, quote_argument


def create_experiment(
    command: str, output_directory: Path | None, raw_config: RawConfig, plan: Plan, **entries: Any
) -> RunDirectory:
    """Create the run directory of `command`, and add `entries` to its run.json."""
    record = create_record(plan.data.fingerprint, plan.preset)
    record |= {"kind": command, "settings": _hash_config(raw_config), **entries}
    name = Path(raw_config.name).stem
    return RunDirectory.create(
        output_directory,
        name if command in name else f"{name}-{command}",
        {CONFIG: dump_raw_config(raw_config).encode(), RECORD: encode_json(record)},
    )


def read_experiment_config(directory: RunDirectory) -> RawConfig:
    raw_config = directory.read_config()
    if _hash_config(raw_config) != directory.record.get("settings"):
        raise InputError(
            f"{raw_config.name}  has changed since the run started, but only paths may. "
            f"Revert the change, or run `nnet {directory.command} "
            f"{quote_argument(raw_config.name)}`."
        )
    return raw_config


def _hash_config(raw_config: RawConfig) -> str:
    """Hash `raw_config` without paths. Numbers are hashed as strings, to be stable on reload."""
    as_text = json.loads(json.dumps(remove_paths(raw_config.data)), parse_int=str, parse_float=str)
    return hashlib.sha256(json.dumps(as_text, sort_keys=True).encode()).hexdigest()
