"""Compare both patch implementations with an explicit im2col matrix."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from nnfs_cli.engine import interpreted, winograd
from nnfs_cli.engine.patches import Patches, Window
from nnfs_cli.engine.winograd import WinogradPatches, make_patches


def extract_patches(x, window):
    """Return patches as (rows, height, width, channels, size, size), with -1 for padding."""
    edges = [(0, 0)] * 4
    for axis in (1, 2) if window.padded else ():
        length = x.shape[axis]
        total = max((-(-length // window.stride) - 1) * window.stride + window.size - length, 0)
        edges[axis] = total // 2, total - total // 2
    views = sliding_window_view(np.pad(x, edges, constant_values=-1), [window.size] * 2, (1, 2))
    return views[:, :: window.stride, :: window.stride]


def assert_matches_reference(patch_class, shape, filters, window, dtype, tolerance):
    random = np.random.default_rng(0)
    indices = extract_patches(np.arange(np.prod(shape)).reshape(shape), window)
    shapes = shape, (window.size, window.size, shape[3], filters), (*indices.shape[:3], filters)
    x, weights, dy, biases = (random.normal(size=s).astype(dtype) for s in (*shapes, filters))
    results = y, dw, dx = [np.zeros_like(array) for array in (dy, weights, x)]
    patches = patch_class(x, window, lambda *shape: np.zeros(shape, dtype))
    patches.convolve(weights, biases, out=y)
    patches.compute_weight_gradient(dy, out=dw)
    patches.compute_input_gradient(dy, weights, out=dx)

    values, sums = np.append(x, 0.0)[indices], np.zeros(x.size + 1)
    np.add.at(sums, indices, np.einsum("nhwf,ijcf->nhwcij", dy, weights, dtype=float))
    expected = (
        np.einsum("nhwcij,ijcf->nhwf", values, weights) + biases,
        np.einsum("nhwcij,nhwf->ijcf", values, dy),
        sums[:-1].reshape(shape),
    )
    for actual, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(
            actual, reference, rtol=0, atol=tolerance * np.abs(reference).max()
        )


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    shape=st.tuples(*(st.integers(1, maximum) for maximum in (5, 17, 12, 20))),
    filters=st.integers(1, 70),
    window=st.builds(Window, st.integers(1, 6), st.sampled_from([1, 1, 2, 3]), st.booleans()),
    precision=st.sampled_from([("float32", 2e-5), ("float64", 1e-13)]),
)
def test_patches_match_reference_for_any_shape(shape, filters, window, precision):
    assume(window.padded or window.size <= min(shape[1:3]))
    assert_matches_reference(Patches, shape, filters, window, *precision)
    if window.stride == 1 and window.size > 1:
        with patch.multiple(winograd, MAX_CHUNK_VALUES=0, MIN_CHUNK_PATCHES=20):
            assert_matches_reference(WinogradPatches, shape, filters, window, *precision)


@pytest.mark.parametrize("patch_class", [Patches, WinogradPatches])
def test_patches_match_reference_when_interpreted(patch_class):
    with interpreted():
        assert_matches_reference(patch_class, (2, 7, 5, 3), 4, Window(3, 1, True), "float64", 1e-13)


def test_make_patches_selects_winograd_for_many_channels():
    def select_class(rows, channels, stride=1):
        return type(
            make_patches(np.zeros((rows, 14, 14, channels)), Window(3, stride), 64, np.zeros)
        )

    assert select_class(1, 64) is select_class(100, 64) is WinogradPatches
    assert select_class(100, 1) is select_class(100, 64, stride=2) is Patches
