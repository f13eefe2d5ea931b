import io
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from PIL import Image, ImageOps

from nnfs_cli import load
from nnfs_cli.config import load_raw_config
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.utils.errors import InputError, NnetWarning

CONV = """
dataset: {path: bars}
layers: [{type: conv2d, filters: 4}, relu, max_pool, {type: dense, units: 2}]
optimizer: {learning_rate: 0.02}
training: {epochs: 6, batch_size: 16}
"""
DENSE = "layers=[{type: dense, units: 8}, relu, {type: dense, units: 2}]"
EVERY_LAYER = """layers=[
  random_shift, random_flip, {type: conv2d, filters: 4, padding: valid}, batch_norm, relu,
  {type: residual, layers: [{type: conv2d, filters: 4, size: 2}, relu]},
  {type: conv2d, filters: 5, size: 4, stride: 2}, {type: conv2d, filters: 3},
  average_pool, {type: conv2d, filters: 6, stride: 2}, global_average_pool, {type: dense, units: 2}
]"""


def make_bars(count, seed):
    """Light bars on a dark background: horizontal for label 0, and vertical for label 1."""
    random = np.random.default_rng(seed)
    pixels, labels = random.integers(30, size=(count, 12, 12), dtype=np.uint8), np.arange(count) % 2
    for image, label in zip(pixels, labels, strict=True):
        (image.T if label else image)[random.integers(2, 10), 1:-1] = 240
    return pixels, labels


@pytest.fixture
def directory(tmp_path):
    for seed, (split, count) in enumerate({"train": 120, "test": 20}.items()):
        for index, (image, label) in enumerate(zip(*make_bars(count, seed), strict=True)):
            path = tmp_path / "bars" / split / ("across", "down")[label] / f"{index:03}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    return Path("bars")


def get_layer_types(run):
    layers = yaml.safe_load((run / "config.yaml").read_text())["layers"]
    return [layer if isinstance(layer, str) else layer["type"] for layer in layers]


def test_image_directory_supports_init_train_eval_predict(nnet, train, directory, metrics_of):
    assert "12 x 12 pixels, grayscale" in nnet("init", directory).stderr
    run = train(Path("bars.yaml"), "training.epochs=20")
    assert metrics_of(run)["test"]["accuracy"] == 1
    assert json.loads(nnet("eval", run, "--json").stdout)["test"] == metrics_of(run)["test"]
    assert "108 train, 12 validation, 20 test" in (run / "report.md").read_text()
    directory_scores = json.loads(nnet("eval", run, "--data", directory / "test", "--json").stdout)
    assert directory_scores["data"]["accuracy"] == 1
    assert "108 of 120 rows" in nnet("eval", run, "--data", directory / "train").stderr

    result = nnet("predict", run, directory / "test")
    rows = pl.read_csv(io.StringIO(result.stdout))
    assert len(rows) == 20 and "look" not in result.stderr
    assert [Path(file).parent.name for file in rows["file"]] == rows["prediction"].to_list()


def test_dense_layers_get_rescale_and_flatten(train, directory):
    assert get_layer_types(train(CONV, DENSE)) == ["rescale", "flatten", "dense", "relu", "dense"]
    assert get_layer_types(train(CONV, "preprocess.features=none"))[:2] == ["conv2d", "relu"]


def test_layer_error_uses_declared_index(nnet, directory):
    Path("c.yaml").write_text(CONV)
    assert "layers.3.units is 5" in nnet("check", "c.yaml", "layers.3.units=5", status=2).stderr
    assert (
        "layers.2: kernel size 20" in nnet("check", "c.yaml", "layers.2.size=20", status=2).stderr
    )


@pytest.mark.parametrize("stride", [1, 12])  # at 12, there is one number for each class
def test_check_rejects_image_shaped_output(nnet, directory, stride):
    layers = f"layers: [{{type: conv2d, filters: 2, stride: {stride}}}]"
    Path("c.yaml").write_text("dataset: {path: bars}\n" + layers)
    error = nnet("check", "c.yaml", status=2).stderr
    assert error.startswith("c.yaml:2") and "outputs feature maps" in error


def test_memory_error_suggests_smaller_image_size(nnet, directory):
    Path("c.yaml").write_text(CONV)
    wide = "{type: conv2d, filters: 4096}, " + "relu, " * 30
    layers = f"layers=[{wide} global_average_pool, {{type: dense, units: 2}}]"
    settings = layers, "dataset.size=256", "training.batch_size=full"
    assert "smaller dataset.size" in nnet("check", "c.yaml", *settings, status=2).stderr


def test_npz_with_declared_columns_is_read_as_table(nnet, train):
    """A stored config names every column, so runs that predate image support open this way."""
    pixels, labels = make_bars(40, 0)
    np.savez("bars.npz", X=pixels, y=labels)
    run = train(CONV, DENSE, "dataset={path: bars.npz, target: y, columns: {X_1: number}}")
    assert "flatten" not in get_layer_types(run)
    nnet("eval", run, "--data", "bars.npz")
    assert nnet("predict", run, "bars.npz").stdout.count("\n") == 41


def test_predict_converts_images_and_warns_of_drift(nnet, train, directory):
    run, image = train(CONV), Image.open(io.BytesIO((directory / "test/down/001.png").read_bytes()))
    image.resize((96, 120), Image.Resampling.NEAREST).convert("RGB").save("large.JPG")
    result = nnet("predict", run, "large.JPG")
    assert "large.JPG,down" in result.stdout and "look" not in result.stderr
    ImageOps.invert(image).save("negative.png")
    assert "looks inverted" in nnet("predict", run, "negative.png").stderr
    Image.new("L", (12, 12), 128).save("blank.png")
    assert "unlike the training images" in nnet("predict", run, "blank.png").stderr


def test_predictor_accepts_arrays_images_and_paths(train, directory):
    model, (pixels, _) = load(train(CONV)), make_bars(20, 1)
    expected = model.predict_proba(pixels)
    rgb = np.repeat(pixels[..., None], 3, axis=3)
    for data in (pixels / 255, pixels.reshape(20, -1), rgb, list(map(Image.fromarray, pixels))):
        np.testing.assert_allclose(model.predict_proba(data), expected, atol=1e-6)
    for single_image in (
        pixels[1],
        rgb[1],
        "bars/test/down/001.png",
        [directory / "test/down/001.png"],
    ):
        np.testing.assert_allclose(model.predict_proba(single_image), expected[1:2], atol=1e-6)
    assert len(model.predict(directory / "test")) == 20 and len(model.predict(pixels[:0])) == 0
    with pytest.warns(NnetWarning, match="20 of 20 images.*inverted"):
        model.predict(255 - pixels)
    with pytest.raises(InputError, match="from 0 to 255"):
        model.predict(pixels - 100.0)
    with pytest.raises(InputError, match="requires images, got a table"):
        model.predict({"x": [1]})


def test_report_shows_errors_and_filters(nnet, train, directory):
    shutil.move(directory / "test/down/001.png", directory / "test/across/mislabelled.png")
    nnet("plot", run := train(CONV))
    page = (run / "report.html").read_text()
    assert "mislabelled" not in page and str(directory.resolve()) not in page
    assert 'alt="mistakes.png"' not in page and "--keep picture" in page
    assert (run / "mistakes.png").exists()

    nnet("plot", run, "--keep", "picture", "--keep", "file")
    page = (run / "report.html").read_text()
    assert 'alt="mistakes.png"' in page and 'alt="filters.png"' in page
    assert page.count("test/across/mislabelled.png") == 1


def test_resume_reproduces_run_and_eval_detects_changed_images(nnet, train, directory, monkeypatch):
    uninterrupted = train(CONV)
    with monkeypatch.context() as patch:
        patch.setattr(
            "nnfs_cli.commands.saved_run.compute_evaluation", lambda *_: raise_interrupt()
        )
        nnet("train", "config.yaml", "--out", "stopped", status=130)
    nnet("resume", "stopped")
    pixels, _ = make_bars(9, 2)
    assert (
        load("stopped").predict_proba(pixels) == load(uninterrupted).predict_proba(pixels)
    ).all()
    Image.fromarray(pixels[0]).save(directory / "train/down/001.png")
    assert "has changed" in nnet("plot", uninterrupted, "--keep", "file", status=2).stderr


def raise_interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("layers", [DENSE, EVERY_LAYER], ids=["dense", "every layer"])
def test_onnx_export_accepts_uint8(nnet, train, directory, layers):
    onnxruntime = pytest.importorskip("onnxruntime")
    nnet("export", run := train(CONV, layers), "-o", "m.onnx")
    pixels, _ = make_bars(9, 2)
    session = onnxruntime.InferenceSession("m.onnx")
    labels, probabilities = session.run(None, {"picture": pixels[..., None]})
    np.testing.assert_allclose(probabilities, load(run).predict_proba(pixels), atol=1e-5)
    assert labels.tolist() == load(run).predict(pixels).tolist()


def test_cross_validation_excludes_test_directory(nnet, directory):
    Path("c.yaml").write_text(CONV + "sweep: {parameters: {layers.0.filters: [2, 3]}}")
    nnet("cv", "c.yaml", "--folds", 2, "--out", "cv")
    files = pl.read_csv("cv/predictions.csv")["file"]
    assert len(files) == 120 and files.str.starts_with("train/").all()
    nnet("sweep", "c.yaml")
    nnet("gradcheck", "c.yaml")
    assert "predefined test split" in nnet("check", "c.yaml", "split.test=0.2", status=2).stderr


def test_commands_reject_mismatched_input_type(nnet, train, train_houses, directory):
    run, image = train(CONV), directory / "test/down/001.png"
    for command in (["explain", run], ["predict", run, image, "--reasons", 2], ["serve", run]):
        assert "images, but" in nnet(*command, status=2).stderr
    error = nnet("check", "config.yaml", "ensemble.neighbours=9", status=2).stderr
    assert "requires tabular data" in error
    assert "is not an image" in nnet("predict", run, "houses.csv", status=2).stderr
    table_run, image = train_houses("sold"), shutil.copy(image, "photo.jfif")
    for command in (["predict", table_run, image], ["eval", table_run, "--data", directory]):
        assert "trained on a table" in nnet(*command, status=2).stderr


def test_npz_images_support_regression(nnet, train, metrics_of):
    pixels, labels = make_bars(400, 0)
    np.savez("bars.npz", X=pixels, y=labels + np.random.default_rng(0).normal(0, 0.05, 400))
    run = train(CONV, "dataset.path=bars.npz", "layers.3.units=1")
    assert metrics_of(run)["test"]["r2"] > 0.7
    assert nnet("predict", run, "bars.npz", "--interval", 0.9).stdout.count("\n") == 401
    nnet("plot", run)


def test_drift_check_detects_inverted_digits(configs):
    data = make_plan(load_raw_config(configs / "digits_conv.yaml")).data
    encoder, features = data.encoder, data.features
    encoder.transform(features)
    with pytest.warns(NnetWarning, match="1,797 of 1,797 images.*are light on dark"):
        encoder.transform(255 - features)


def test_digits_are_images_only_for_image_layers(nnet, configs):
    assert "pixel_3_3" in nnet("check", configs / "digits.yaml").stdout
    assert "images of 8 x 8 pixels" in nnet("check", configs / "digits_conv.yaml").stdout


def test_predict_uses_stored_pixel_scale(nnet, train):
    pixels, labels = make_bars(40, 0)
    np.savez("bars.npz", X=pixels / 255, y=labels)
    np.savez("unscaled.npz", X=pixels * 1.0, y=labels)
    run = train(CONV, "dataset.path=bars.npz")
    for command in (["predict", run, "unscaled.npz"], ["eval", run, "--data", "unscaled.npz"]):
        assert "training images range from 0 to 1" in nnet(*command, status=2).stderr
