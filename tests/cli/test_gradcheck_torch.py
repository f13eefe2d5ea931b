import sys

import pytest

from nnfs_cli import Sigmoid


def test_gradcheck_prints_both_losses_and_max_difference(nnet, configs):
    pytest.importorskip("torch")
    lines = nnet("gradcheck", configs / "iris.yaml", "--against", "torch").stdout.splitlines()
    nnet_loss, torch_loss = (float(line.split()[-1]) for line in lines if "loss in" in line)
    assert nnet_loss == pytest.approx(torch_loss) and nnet_loss > 0
    assert float(next(line for line in lines if "gradient difference" in line).split()[-1]) < 1e-12


def test_gradcheck_exits_1_on_torch_mismatch(nnet, configs, monkeypatch):
    torch = pytest.importorskip("torch")
    from nnfs_cli.interop.torch_reference import FUNCTIONS

    monkeypatch.setitem(FUNCTIONS, "sigmoid", lambda x: torch.sigmoid(1.01 * x))
    result = nnet("gradcheck", configs / "iris.yaml", "--against", "torch", status=1)
    assert "PyTorch" in result.stderr


def test_gradcheck_without_torch_prints_install_command(nnet, configs, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = nnet("gradcheck", configs / "iris.yaml", "--against", "torch", status=2)
    assert 'pip install ".[torch]"' in result.stderr


def test_interpreted_mode_runs_kernels_as_python(nnet, train, configs, monkeypatch):
    inputs, function = [], Sigmoid.derivative

    def record_derivative(x, y):  # the side effect cannot be compiled
        inputs.append(x)
        return function(x, y)

    monkeypatch.setattr(Sigmoid, "derivative", staticmethod(record_derivative))
    train(configs / "iris.yaml", "training.mode=interpreted", "training.epochs=1")
    training_call_count = len(inputs)
    nnet("gradcheck", configs / "iris.yaml", "training.mode=interpreted")
    assert 0 < training_call_count < len(inputs)
