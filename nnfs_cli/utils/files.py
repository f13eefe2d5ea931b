"""Atomic file writes."""

import errno
import itertools
import os
import secrets
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

TIMEOUT_SECONDS = 1.0  # enough for a virus scanner or another brief reader to close a file
_ACCESS_DENIED, _SHARING_VIOLATION = 5, 32  # Windows error codes
_ACL_ATTRIBUTE = "system.posix_acl_access"


class FileInUse(OSError):
    """Raised on Windows when a file to move or replace is open in another process."""


@contextmanager
def open_file_atomically(path: Path, keep: bool = False, wait: bool = True) -> Iterator[BinaryIO]:
    """Replace `path` atomically, so that a crash or a full disk leaves the old file intact.

    A symbolic link is followed, and an existing file keeps its permissions. If `keep` is True and
    `path` is in use, the new file is saved under a fallback name, which the error reports.
    """
    try:
        existing = path.stat()
    except FileNotFoundError:
        existing = None
    if existing and not stat.S_ISREG(existing.st_mode):  # a device or a FIFO must not be replaced
        with path.open("wb") as file:
            yield file
        return
    if path.is_symlink():
        path = path.resolve()
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    mode = existing.st_mode & stat.S_IRWXU if existing and os.name == "posix" else 0o666
    try:
        with open(temporary_path, "xb", opener=partial(os.open, mode=mode)) as file:
            if existing:
                _copy_permissions(path, existing, file.fileno())
            yield file
            file.flush()
            os.fsync(file.fileno())
        move_file(temporary_path, path, wait)
    except FileInUse as error:
        if keep:
            names = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
            fallback_path = temporary_path.rename(next(name for name in names if not name.exists()))
            error.add_note(f"The new file was saved as {fallback_path} instead.")
        raise
    except OSError as error:
        if error.filename == str(temporary_path):  # report `path`, not the temporary file
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):  # already renamed, or never created
            temporary_path.unlink()


def _copy_permissions(path: Path, existing: os.stat_result, descriptor: int) -> None:
    """Copy the owner, group, ACL and mode of `path`, where the file system permits."""
    if sys.platform == "win32":  # a new file inherits its directory's ACL
        return
    for owner, group in (-1, existing.st_gid), (existing.st_uid, -1):
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    mode = existing.st_mode & 0o777
    if os.fstat(descriptor).st_gid != existing.st_gid:
        mode &= ~stat.S_IRWXG  # these bits would grant access to a different group
    elif sys.platform == "linux":
        with suppress(OSError):
            os.removexattr(descriptor, _ACL_ATTRIBUTE)  # inherited from the directory
        with suppress(OSError):
            os.setxattr(descriptor, _ACL_ATTRIBUTE, os.getxattr(path, _ACL_ATTRIBUTE))
    with suppress(OSError):
        os.fchmod(descriptor, mode)


def write_file_atomically(path: Path, content: bytes, wait: bool = True) -> None:
    with open_file_atomically(path, wait=wait) as file:
        file.write(content)


def move_file(source: Path, path: Path, wait: bool = True) -> None:
    """Rename `source` over `path`. With `wait`, retry while the file is open in another process."""
    deadline = time.monotonic() + wait * TIMEOUT_SECONDS
    while True:
        try:
            source.replace(path)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in (_ACCESS_DENIED, _SHARING_VIOLATION):
                raise
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
        if time.monotonic() >= deadline:
            reason = "is open in another program, or is read-only"
            raise FileInUse(errno.EACCES, reason, str(path))
        time.sleep(0.02)
