import inspect

import numpy as np
import pytest
from scipy import special

from nnfs_cli.engine import maths
from nnfs_cli.engine.random import shuffle_indices
from nnfs_cli.nn.layers.activations import Sigmoid, Tanh, activation_forward

# The reference function and its absolute tolerance.
EXACT = {
    maths.exp: (np.exp, 0),
    maths.expm1: (np.expm1, 0),
    maths.tanh: (np.tanh, 0),
    maths.sigmoid: (special.expit, 0),
    maths.softplus: (lambda x: np.logaddexp(x, 0), 0),
    maths.normal_cdf: (special.ndtr, 3e-7),
    maths.sin_2pi: (lambda x: np.sin(2 * np.pi * x), 3e-7),
}


def apply_function(function, x):
    y = np.empty_like(x)
    activation_forward(x, y, function)
    return y


@pytest.mark.parametrize("function", EXACT, ids=lambda function: function.__name__)
def test_float32_functions_are_accurate_and_propagate_nan(function):
    exact, absolute = EXACT[function]
    absolute += np.finfo("f").tiny  # with no fused multiply-add, a smaller term is flushed to zero
    x = np.concatenate([np.linspace(-80, 80, 100_001), np.geomspace(1e-20, 1, 999)]).astype("f")
    np.testing.assert_allclose(apply_function(function, x), exact(x.astype(float)), 1e-6, absolute)
    assert np.isnan(apply_function(function, np.full(40, np.nan, "f"))).all()


FUNCTIONS = [f for name, f in inspect.getmembers(maths, inspect.isfunction) if name[0] != "_"]


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_functions_run_as_python(function, dtype):
    x = np.array([-30, -0.7, 0, 0.5, 3, 30], dtype)
    assert [function(value) for value in x] == pytest.approx(
        apply_function(function, x), 1e-5, 1e-6
    )


def test_activations_run_as_python():
    assert Tanh.function(0.5) == np.tanh(0.5)
    assert [Sigmoid.function(x) for x in (-1000.0, 0.0)] == pytest.approx([0, 0.5])


def test_activations_saturate_on_large_inputs():
    x = np.array([-np.inf, -1e30, 1e30, np.inf], "f")
    # Arm does not flush denormals to zero.
    assert apply_function(maths.sigmoid, x).tolist() == pytest.approx(
        [0, 0, 1, 1], rel=0, abs=1e-38
    )
    assert apply_function(maths.tanh, x).tolist() == [-1, -1, 1, 1]


def test_shuffle_is_uniform():
    counts = np.zeros((4, 4))
    for step in range(4000):
        order = np.arange(4)
        shuffle_indices(order, 7, step)
        counts[order, np.arange(4)] += 1
    assert np.abs(counts - 1000).max() < 100
