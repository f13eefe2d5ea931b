"""The `warnings` list in run.json."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nnfs_cli.config.loading import PATH_KEYS
from nnfs_cli.store.run_directory import RunDirectory
from nnfs_cli.utils.errors import NnetWarning


@dataclass(frozen=True)
class StoredWarning:
    code: str
    message: str  # the redacted text

    @property
    def is_leakage(self) -> bool:
        return self.code.endswith("_leakage")


def read_warnings(directory: RunDirectory) -> list[StoredWarning]:
    """Return the stored warnings, or an empty list if run.json has no `warnings` key."""
    return directory.read_record_list("warnings", StoredWarning)


def save_warnings(directory: RunDirectory, raised: Sequence[NnetWarning]) -> list[StoredWarning]:
    """Append the new warnings in `raised` to run.json, and return all stored warnings."""
    stored = read_warnings(directory)
    merged = list(dict.fromkeys([*stored, *convert_warnings(directory, raised)]))
    if merged != stored or "warnings" not in directory.record:
        entries = [{"code": warning.code, "message": warning.message} for warning in merged]
        directory.add_to_record(warnings=entries)
    return merged


def convert_warnings(directory: RunDirectory, raised: Sequence[NnetWarning]) -> list[StoredWarning]:
    """Convert `raised` to redacted warnings, with run and data paths reduced to base names."""
    paths = _list_absolute_paths(directory) if raised else []
    converted = []
    for warning in raised:
        message = warning.redacted
        for path in paths:
            message = message.replace(str(path), path.name)
        converted.append(StoredWarning(warning.code, message))
    return converted


def _list_absolute_paths(directory: RunDirectory) -> list[Path]:
    """Return the run and data paths, longest first, since one may be a prefix of another."""
    config, paths = directory.read_config().data, [directory.path.absolute()]
    for section_name, key in PATH_KEYS:
        if isinstance(section := config.get(section_name), dict) and section.get(key):
            paths.append(Path(section[key]).absolute())
    return sorted(paths, key=lambda path: -len(str(path)))
