import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nnfs_cli
from nnfs_cli.reports import trace

CONFIG = """
dataset: {path: rows.csv, target: kind}
split: {train: 1, validation: 0, test: 0}
preprocess: {features: none}
layers: [{type: dense, units: 2}, sigmoid, {type: dense, units: 2}, softmax]
loss: categorical_crossentropy
optimizer: {type: sgd, learning_rate: 0.5}
training: {precision: float64}
"""
CODE = '''
import numpy as np
from nnfs_cli import Layer, component

@component
class Sine(Layer):
    """y = sin(x)"""

    def forward(self, x, work):
        return np.sin(x)

    def backward(self, x, y, dy, work):
        """dx = dy cos(x)"""
        return dy * np.cos(x)
'''


@pytest.fixture
def small_config(nnet):
    rows = (f"{0.5 + n * n / 8},{n / 4 - 1.5},{'ab'[n % 2]}\n" for n in range(12))
    Path("rows.csv").write_text("p,q,kind\n" + "".join(rows))
    Path("small.yaml").write_text(CONFIG)
    return "small.yaml"


def test_trace_matches_manual_step_of_2_2_2_network(nnet, small_config):
    step = json.loads(nnet("trace", small_config, "--row", 2, "--json").stdout)
    layers, parameters = step["layers"], step["parameters"]
    ((a, b), (c, d)), (e, f), ((g, h), (i, j)), (k, m) = (p["before"] for p in parameters.values())

    x1, x2 = 0.625, -1.25  # the second row, which is of the second class
    z1, z2 = x1 * a + x2 * c + e, x1 * b + x2 * d + f
    s1, s2 = 1 / (1 + math.exp(-z1)), 1 / (1 + math.exp(-z2))
    y1, y2 = s1 * g + s2 * i + k, s1 * h + s2 * j + m
    p1, p2 = (math.exp(y) / (math.exp(y1) + math.exp(y2)) for y in (y1, y2))
    dy1, dy2 = p1 - 0, p2 - 1
    ds1, ds2 = dy1 * g + dy2 * h, dy1 * i + dy2 * j
    dz1, dz2 = ds1 * s1 * (1 - s1), ds2 * s2 * (1 - s2)

    assert step["rows"] == [2]
    assert step["loss"]["value"] == pytest.approx(-math.log(p2))
    assert_allclose(step["loss"]["outputs"], [[p1, p2]])
    activations = [[x1, x2], [z1, z2], [s1, s2], [y1, y2]]
    assert_allclose([layer["x"][0] for layer in layers.values()], activations[:-1])
    assert_allclose([layer["y"][0] for layer in layers.values()], activations[1:])
    assert_allclose(
        [layer["dy"][0] for layer in layers.values()], [[dz1, dz2], [ds1, ds2], [dy1, dy2]]
    )
    gradients = [
        [[x1 * dz1, x1 * dz2], [x2 * dz1, x2 * dz2]],
        [dz1, dz2],
        [[s1 * dy1, s1 * dy2], [s2 * dy1, s2 * dy2]],
        [dy1, dy2],
    ]
    for parameter, gradient in zip(parameters.values(), gradients, strict=True):
        assert_allclose(parameter["gradient"], gradient)
        assert_allclose(2 * (np.array(parameter["before"]) - parameter["after"]), gradient)
    assert sorted(path.name for path in Path().iterdir()) == ["rows.csv", "small.yaml"]


def test_trace_of_full_batch_matches_first_training_step(nnet, train, small_config):
    overrides = "optimizer=adam", "training.epochs=1", "training.batch_size=full", "seed=3"
    step = json.loads(nnet("trace", small_config, *overrides, "--rows", 12, "--json").stdout)
    model = nnfs_cli.load(train(Path(small_config), *overrides)).ensemble.members[0].model
    for name, values in model.tensors().items():
        assert_allclose(step["parameters"][name]["after"], values)


@pytest.mark.parametrize("target", ["price", "sold"])
def test_trace_of_preset_fits_80_columns(nnet, houses, target):
    Path("preset.yaml").write_text(f"dataset: {{path: houses.csv, target: {target}, drop: [id]}}")
    result = nnet("trace", "preset.yaml", "--rows", 8)
    assert "first of the ensemble's" in result.stderr
    assert "w after" in result.stdout and max(map(len, result.stdout.splitlines())) <= 80


def test_trace_shows_docstrings_of_custom_layer(small_config):
    Path("mine.py").write_text(CODE)
    command = [sys.executable, "-m", "nnfs_cli", "--code", "mine.py", "trace", small_config]
    text = subprocess.run([*command, "layers.1=sine"], capture_output=True, text=True).stdout
    assert "layers.1  sine\n  y = sin(x)\n" in text and "layers.1  sine\n  dx = dy cos(x)\n" in text


def test_trace_rejects_invalid_options(nnet, small_config, monkeypatch):
    assert "from 1 to 12" in nnet("trace", small_config, "--row", 13, status=2).stderr
    assert "trains on 12 rows" in nnet("trace", small_config, "--rows", 13, status=2).stderr
    assert "Pass only one" in nnet("trace", small_config, "--rows", 2, "--row", 1, status=2).stderr
    monkeypatch.setattr(trace, "MAX_JSON_NUMBERS", 10)
    assert "limit is 10." in nnet("trace", small_config, "--json", status=2).stderr
