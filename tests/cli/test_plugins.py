import subprocess
import sys
from pathlib import Path

CODE = """
import numpy as np
from nnfs_cli import Layer, component

@component
class Sine(Layer):
    def forward(self, x, work):
        return np.sin(x)

    def backward(self, x, y, dy, work):
        return dy * np.cos(x)
"""


def run_subprocess(*arguments):
    """Run nnet in a subprocess, so that the layer is not registered in this process."""
    command = [sys.executable, "-m", "nnfs_cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_custom_layer_requires_code_option(nnet, configs):
    Path("mine.py").write_text(CODE)
    train = "train", configs / "iris.yaml", "layers.1=sine", "training.epochs=3", "--out", "run"
    assert "'sine' is not a known layer" in nnet(*train, status=2).stderr
    assert (
        "Next: nnet --code mine.py plot run" in run_subprocess("--code", "mine.py", *train).stderr
    )
    assert "accuracy" in run_subprocess("--code", "mine.py", "eval", "run").stdout

    Path("new.csv").write_text("sepal_length,sepal_width,petal_length,petal_width\n5,3,1,0.2\n")
    assert "'sine' is not a known layer" in nnet("predict", "run", "new.csv", status=2).stderr


def test_code_option_reports_error_with_line_number(nnet):
    Path("mine.py").write_text("x = 1\ny = z\n")
    assert "mine.py:2  NameError" in nnet("--code", "mine.py", "schema", status=2).stderr
    assert "is not a Python file" in nnet("--code", "absent.py", "schema", status=2).stderr
