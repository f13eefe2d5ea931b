"""Read the Linux cgroup limits of this process, as set by a container or batch scheduler.

joblib and Dask read only the root cgroup, and psutil reads none.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROCESS_DIRECTORY = Path("/proc/self")


def read_limits(controller: str, *names: str) -> Iterator[list[int]]:
    """Yield the integers in the files `names` for each enclosing cgroup of `controller`."""
    for directory in _find_cgroup_directories(controller):
        with suppress(OSError, ValueError):  # no such file, or the word "max"
            contents = [(directory / name).read_bytes() for name in names]
            numbers = [int(word) for content in contents for word in content.split()]
            if min(numbers) > 0:  # version 1 has -1 for no limit
                yield numbers


def _find_cgroup_directories(controller: str) -> list[Path]:
    """Return the directories of this process's cgroup and its mounted ancestors."""
    directories: list[Path] = []
    with suppress(OSError, ValueError):  # not Linux
        entries = (line.split(":", 2) for line in _read_lines("cgroup"))
        groups = {name: path for _, names, path in entries for name in names.split(",")}
        for line in _read_lines("mountinfo"):
            _, _, _, root, mount_point, *_, filesystem, _, options = line.split(" ")
            is_version_1 = filesystem == "cgroup" and controller in options.split(",")
            if is_version_1 or filesystem == "cgroup2":
                group = PurePosixPath(groups.get(controller if is_version_1 else "", ""))
                leaf = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
                directories += [Path(mount_point, path) for path in (leaf, *leaf.parents)]
    return directories


def _read_lines(name: str) -> list[str]:
    return os.fsdecode((PROCESS_DIRECTORY / name).read_bytes()).splitlines()
