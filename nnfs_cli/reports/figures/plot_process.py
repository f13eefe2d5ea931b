"""Render a run's learning curves in a subprocess, which imports Matplotlib during training.

The import takes as long as the rest of a small run, and a thread would contend for the GIL.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any


@dataclass
class PlotProcess:
    """Renders plots in the subprocess `process`, or in-process if it is None or has failed."""

    process: subprocess.Popen[bytes] | None = None
    fields: tuple[Any, ...] = ()

    def submit_curves(self, *fields: Any) -> None:
        """Start rendering `Curves(*fields)`, without importing Matplotlib in this process."""
        self.fields = fields
        if self.process and self.process.stdin:
            with suppress(OSError), self.process.stdin as pipe:
                pickle.dump(fields, pipe)

    def collect_images(self) -> dict[str, bytes]:
        """Return the rendered images by file name."""
        if self.process and self.process.stdout:
            with suppress(Exception):  # the subprocess died, or its output is corrupt
                return pickle.load(self.process.stdout)
        return _render_curves(*self.fields)


@contextmanager
def start_plot_process() -> Iterator[PlotProcess]:
    if "matplotlib" in sys.modules or not (child := _start_subprocess()):
        yield PlotProcess()
        return
    try:
        yield PlotProcess(child)
    finally:
        # The subprocess exits when its stdin closes. Do not delay a config error by waiting for it.
        threading.Thread(target=child.__exit__, args=(None, None, None), daemon=True).start()


def _start_subprocess() -> subprocess.Popen[bytes] | None:
    # Use the parent's sys.path, and -P to exclude the working directory.
    command, path = (sys.executable, "-P", "-m", __name__), os.pathsep.join(map(str, sys.path))
    environment = os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
    pipe, devnull = subprocess.PIPE, subprocess.DEVNULL
    with suppress(OSError):
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=devnull, env=environment)
    return None


def _render_curves(*fields: Any) -> dict[str, bytes]:
    from nnfs_cli.reports.figures.curves import Curves, plot_curve_files

    return {name: plot.render() for name, plot in plot_curve_files([Curves(*fields)]).items()}


def _run_subprocess() -> None:
    gc.disable()
    import nnfs_cli.reports.figures.curves  # noqa: F401

    pickle.dump(_render_curves(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # skip Matplotlib's slow teardown


if __name__ == "__main__":
    _run_subprocess()
