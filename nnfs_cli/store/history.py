"""history.csv: one row per member and epoch. An undefined metric is an empty cell."""

import numpy as np

from nnfs_cli.store import run_directory
from nnfs_cli.store.run_directory import HISTORY, NEWER_HISTORY, RunDirectory
from nnfs_cli.training.history import COLUMNS as METRIC_COLUMNS
from nnfs_cli.utils.errors import warn
from nnfs_cli.utils.files import FileInUse, write_file_atomically

History = dict[str, np.ndarray]

COLUMNS = ["member", "epoch", *METRIC_COLUMNS]  # some runs have additional columns


def format_history_csv(history: History) -> bytes:
    row_format = "%d,%d" + ",%.8g" * (len(history) - 2)
    rows = zip(*(column.tolist() for column in history.values()), strict=True)
    body = "".join(f"{row_format % row}\n" for row in rows).replace("nan", "")
    return f"{','.join(history)}\n{body}".encode()


def save_history(directory: RunDirectory, history: History, is_final: bool = True) -> None:
    """Write HISTORY, or NEWER_HISTORY if another process has locked HISTORY on Windows."""
    path, content = directory.path / HISTORY, format_history_csv(history)
    with run_directory.guard_write(path):
        try:
            (directory.path / NEWER_HISTORY).unlink(missing_ok=True)
            write_file_atomically(path, content, wait=is_final)
        except (FileInUse, PermissionError) as error:
            fallback_path = directory.write_file(NEWER_HISTORY, content)
            if is_final:
                warn(
                    "file_in_use",
                    f"{error.filename}  {error.strerror}. The full history is in {fallback_path}.",
                )


def read_history(directory: RunDirectory) -> History:
    path = directory.path / NEWER_HISTORY
    try:
        try:
            text = path.read_text(encoding="utf-8")
        except FileNotFoundError:
            path = directory.path / HISTORY
            text = path.read_text(encoding="utf-8")
        header, *lines = (line.split(",") for line in text.splitlines())
        if header[: len(COLUMNS)] != COLUMNS:
            raise ValueError(f"expected the header to start with {COLUMNS}, got {header}")
        cells = [[float(cell or "nan") for cell in line] for line in lines]
        table = np.array(cells).reshape(len(lines), len(header))
    except (OSError, ValueError):
        raise run_directory.make_corrupt_error(path) from None
    return dict(zip(header, table.T, strict=True))


def create_empty_history() -> History:
    return {name: np.zeros(0) for name in COLUMNS}
