import numpy as np
import pytest

from nnfs_cli import nn, trace_step
from nnfs_cli.nn import (
    BatchNorm,
    Conv2D,
    Dense,
    Flatten,
    MaxPool,
    Model,
    RandomFlip,
    RandomShift,
    Rescale,
    Shape,
)
from nnfs_cli.nn.layers.stack import compute_output_shape
from nnfs_cli.pipeline.image_presets import PRESETS, build_image_preset
from nnfs_cli.training import sharded_batch as batch
from nnfs_cli.utils.errors import InputError

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(256, size=(40, 12, 10), dtype=np.uint8), RANDOM.integers(3, size=40)


def make_layers(*middle):
    first = [Rescale(), RandomShift(), RandomFlip(), Conv2D(32), "tanh", *middle]
    return [*first, Conv2D(32), MaxPool(), Flatten(), Dense(3)]


def train_model(build_model, layers, x=X, **options):
    model = build_model(layers, "categorical_crossentropy", "sgd")
    model.train(x, Y, epochs=2, batch_size=24, **options)
    return model


def test_uint8_input_trains_like_float_input(build_model):
    floats = X[..., None].astype(float)
    np.testing.assert_equal(
        train_model(build_model, make_layers()).tensors(),
        train_model(build_model, make_layers(), floats).tensors(),
    )


@pytest.mark.parametrize("middle", [[], ["batch_norm"]])
def test_batch_partitioning_changes_only_rounding(middle, build_model, monkeypatch):
    unpartitioned = train_model(build_model, make_layers(*middle), mode="eager").tensors()
    monkeypatch.setattr(batch, "choose_tile_rows", lambda network: 3)
    for name, tensor in train_model(build_model, make_layers(*middle), threads=3).tensors().items():
        np.testing.assert_allclose(tensor, unpartitioned[name], atol=1e-12)


def test_saved_model_accepts_each_image_layout(build_model, tmp_path):
    model = train_model(build_model, make_layers(BatchNorm()))
    model.save(tmp_path / "model")
    loaded, expected = Model.load(tmp_path / "model"), model.forward(X)
    for x in X, X[..., None], X.reshape(40, -1), X.tolist():
        np.testing.assert_array_equal(loaded.forward(x), expected)
    for one in X[0], X[0].ravel(), X[0, ..., None]:
        np.testing.assert_allclose(loaded.forward(one), expected[:1], atol=1e-12)
    with pytest.raises(
        InputError, match=r"\(40, 10, 12\), but the model expects images of 12 x 10 x 1"
    ):
        loaded.forward(X.transpose(0, 2, 1))


def apply_augmentation(layer, images):
    model = Model()
    for component in layer, Flatten(), Dense(1):
        model.add(component)
    model.set(loss="mse")
    return trace_step(model, images, np.zeros(len(images))).layers["layers.0"].y[..., 0]


def test_random_shift_produces_exactly_the_allowed_offsets():
    dots = np.zeros((200, 7, 7))
    dots[:, 3, 3] = 1
    rows, down, across = np.nonzero(apply_augmentation(RandomShift(1), dots))
    assert list(rows) == list(range(200))
    assert set(zip(down, across, strict=True)) == {(i, j) for i in (2, 3, 4) for j in (2, 3, 4)}


def test_random_flip_mirrors_half_of_images():
    image = np.arange(6.0).reshape(2, 3)
    actual = apply_augmentation(RandomFlip(), np.tile(image, (200, 1, 1)))
    same, mirrored = ((actual == variant).all(axis=(1, 2)) for variant in (image, image[:, ::-1]))
    assert (same | mirrored).all() and 75 < mirrored.sum() < 125


@pytest.mark.parametrize(
    ("layers", "x", "message"),
    [
        ([Conv2D(2), Dense(3)], X, r"layers\.1: dense requires flat rows.*Insert flatten"),
        ([Conv2D(2), Dense(3)], X.reshape(40, -1), r"layers\.0: conv2d requires images"),
        ([MaxPool(4), MaxPool(4)], X, r"layers\.1: kernel size 4 exceeds .* of 3 x 2 x 1"),
        ([Conv2D(3)], X, "outputs feature maps of 12 x 10 x 3"),
        ([{"type": "residual", "layers": [Conv2D(2)]}], X, "conv2d's filters to 1"),
    ],
)
def test_shape_error_names_invalid_layer(layers, x, message, build_model):
    with pytest.raises(InputError, match=message):
        train_model(build_model, layers, x)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("image", [(1, 1, 1), (8, 8, 1), (3, 200, 3), (28, 28, 1), (224, 99, 3)])
def test_image_preset_fits_any_size_without_flips(preset, image, build_model):
    model = build_model(build_image_preset(preset, 500, Shape.from_dimensions(image), 4)["layers"])
    assert compute_output_shape(model.layers, Shape.from_dimensions(image)).dimensions == (4,)
    assert not any(isinstance(layer, RandomFlip) for layer in model.layers)


def test_uint8_memmap_is_not_copied(build_model, tmp_path):
    images = np.memmap(tmp_path / "images.bin", np.uint8, "w+", shape=(4, 3, 3, 1))
    network = build_model([nn.Flatten(), Dense(1)]).ensure_network(images)
    loader = network.create_loader(nn.Examples(images, np.zeros(4)))
    assert loader.features.dtype == np.uint8 and np.shares_memory(loader.features, images)
