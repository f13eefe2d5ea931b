import os
import subprocess
import sys

import numpy as np
import pytest

from nnfs_cli.reports.figures import curves
from nnfs_cli.reports.figures.plot_process import start_plot_process

EPOCHS = np.arange(1, 31)
HISTORY = {"member": 0 * EPOCHS, "epoch": EPOCHS} | {
    f"{split}_{metric}": 1 / EPOCHS for split in curves.SPLITS for metric in ("loss", "accuracy")
}
FIELDS = "run", HISTORY, [20], False


def render_in_process():
    plots = curves.plot_curve_files([curves.Curves(*FIELDS)])
    return {name: plot.render() for name, plot in plots.items()}


@pytest.fixture
def plot_process(monkeypatch, tmp_path):
    """Yield a started plot process, in a directory with a file that shadows NumPy."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "numpy.py").write_text("raise SystemExit(1)")
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    matplotlib = sys.modules["matplotlib"]
    monkeypatch.delitem(sys.modules, "matplotlib")
    with start_plot_process() as started:
        sys.modules["matplotlib"] = matplotlib
        yield started


def test_subprocess_output_matches_in_process_rendering(plot_process, monkeypatch):
    plot_process.submit_curves(*FIELDS)
    expected = render_in_process()
    monkeypatch.setattr(curves, "plot_curve_files", None)
    assert plot_process.collect_images() == expected


def test_plot_process_falls_back_when_killed(plot_process):
    plot_process.process.kill()
    plot_process.process.wait()
    plot_process.submit_curves(*FIELDS)
    assert plot_process.collect_images() == render_in_process()


def test_subprocess_exits_when_stdin_closes(plot_process):
    plot_process.process.stdin.close()
    assert plot_process.process.wait(timeout=120) != 0


def test_train_tolerates_startup_output_and_path_objects(tmp_path, configs):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome')")
    (tmp_path / "mine.py").write_text("import pathlib, sys\nsys.path.append(pathlib.Path('lib'))")
    arguments = "--code", "mine.py", "train", configs / "iris.yaml", "--out", "run"
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = [sys.executable, "-m", "nnfs_cli", *arguments]
    subprocess.run(command, cwd=tmp_path, env=variables, check=True, capture_output=True)
    assert (tmp_path / "run" / "loss.png").read_bytes().startswith(b"\x89PNG")
