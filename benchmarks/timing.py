"""Shared paths, and the timing of a subprocess."""

import subprocess
import sys
import time
from pathlib import Path

NNET = Path(sys.executable).with_name("nnet")
PEERS = Path(__file__).parent / "peers"
CONFIGS = Path(__file__).parents[1] / "configs"


def time_command(*command, cwd=None):
    """Run `command`, and return its wall time in seconds and its standard output."""
    start = time.perf_counter()
    process = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{command} failed:\n{process.stderr}")
    return time.perf_counter() - start, process.stdout
