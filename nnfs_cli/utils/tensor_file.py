"""Arrays in safetensors, with a JSON description, format number and checksum."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from nnfs_cli.utils.errors import InputError

_KEY = "nnet"  # one key only: safetensors writes several in random order
_ARRAY_REFERENCE = "$array"


def serialize_tensors(
    description: dict[str, Any], tensors: dict[str, np.ndarray], format_number: int = 0
) -> bytes:
    """Serialize to safetensors, including arrays in `description`."""
    tensors = dict(tensors)

    def extract_array(array: np.ndarray) -> dict[str, str]:
        tensors[name := f"{_ARRAY_REFERENCE}.{len(tensors)}"] = array
        return {_ARRAY_REFERENCE: name}

    description = json.loads(json.dumps(description, default=extract_array))
    # safetensors would silently write a transposed array in the wrong order.
    tensors = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    checksum = _compute_checksum(description, tensors)
    header = {"format": format_number, "checksum": checksum, "content": description}
    return safetensors.numpy.save(tensors, {_KEY: json.dumps(header)})


def check_format(path: Path, format_number: int, max_format: float) -> None:
    if format_number > max_format:
        raise InputError(
            f"{path}  has format {format_number}, but this nnet supports up to {max_format}. "
            "Upgrade nnet."
        )


def read_tensors(
    path: Path, max_format: float = math.inf
) -> tuple[dict[str, Any], dict[str, np.ndarray], int]:
    """Return the (description, tensors, format number) stored in `path`, executing no code."""
    if not Path(path).is_file():
        raise InputError(f"{path}  does not exist.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()[_KEY])
            check_format(path, header["format"], max_format)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        is_valid = header["checksum"] == _compute_checksum(header["content"], tensors)
    except InputError:
        raise
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, AttributeError):
        is_valid = False
    if not is_valid:
        raise InputError(
            f"{path}  is corrupt, or was not written by nnet. Restore the file or retrain."
        )

    def restore_array(item: dict[str, Any]) -> Any:
        is_reference = item.keys() == {_ARRAY_REFERENCE} and str(item[_ARRAY_REFERENCE]) in tensors
        return tensors.pop(item[_ARRAY_REFERENCE]) if is_reference else item

    description = json.loads(json.dumps(header["content"]), object_hook=restore_array)
    return description, tensors, header["format"]


def join_groups(groups: Mapping[Any, Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Merge `groups` of arrays into one mapping with keys of the form GROUP.NAME."""
    return {f"{key}.{name}": arrays[name] for key, arrays in groups.items() for name in arrays}


def select_group(tensors: Mapping[str, np.ndarray], key: object) -> dict[str, np.ndarray]:
    """Return the arrays of group `key` from the result of `join_groups`."""
    prefix = f"{key}."
    return {n.removeprefix(prefix): array for n, array in tensors.items() if n.startswith(prefix)}


def _compute_checksum(description: dict[str, Any], tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(description).encode())
    for name, array in sorted(tensors.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.ravel().view(np.uint8).data)
    return digest.hexdigest()
