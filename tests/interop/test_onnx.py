import dataclasses
import json
import sys

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest

from nnfs_cli.commands.example_configs import list_examples
from nnfs_cli.commands.export import export_run
from nnfs_cli.config import RawConfig, load_raw_config
from nnfs_cli.data.io.files import load_dataset
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.ensemble.ensemble import Ensemble, Member
from nnfs_cli.interop.onnx import export
from nnfs_cli.interop.onnx.check import TOLERANCE, check_export, compute_max_difference
from nnfs_cli.interop.onnx.export import to_onnx
from nnfs_cli.nn import Layer
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.preprocessing.columns.category import CategoryColumn
from nnfs_cli.store.model import pack_predictor
from nnfs_cli.utils.errors import InputError, JobError, NnetWarning

ROW_COUNT = 200
BUILT_IN = [
    name
    for name, cls in Layer.members.items()
    if cls.__module__.startswith("nnfs_cli.") and not cls.requires_images
]
FIELDS = {
    "radial_basis": {"units": 8},
    "dense": {"units": 5},
    "dropout": {"rate": 0.3},
    "leaky_relu": {"slope": 0.3},
    "elu": {"alpha": 0.5},
    "layer_norm": {"epsilon": 0.1},
    "batch_norm": {"epsilon": 0.1},
    "periodic_embedding": {"std": 2},
    "residual": {"layers": ["scale", "tanh"]},
}


def make_table(seed=0):
    random = np.random.default_rng(seed)

    def insert_missing(values):
        return pl.Series(values).scatter(random.choice(ROW_COUNT, 15), None)

    size = random.normal(size=ROW_COUNT)
    return pl.DataFrame(
        {
            "size": insert_missing(size),
            "serial": 1e9 + random.normal(size=ROW_COUNT),
            "sold": insert_missing(
                random.integers(-(10**8), 10**8, ROW_COUNT).astype("M8[s]").astype("M8[us]")
            ),
            "new": insert_missing(random.random(ROW_COUNT) < 0.5),
            "colour": insert_missing(random.choice(["red", "grün", "青"], ROW_COUNT)),
            "town": insert_missing(random.choice([f"town {n}" for n in range(12)], ROW_COUNT)),
            "target": 1e6 + 1000 * (size + random.normal(size=ROW_COUNT)),
        }
    )


def fit_predictor(frame, target="target", dataset=None, **config):
    training = {"epochs": 3, "threads": 1} | config.pop("training", {})
    settings = {"dataset": {"target": target, **(dataset or {})}, "training": training, **config}
    return Fit(make_plan(RawConfig(settings), to_table(frame))).run_to_completion()


def make_layers(*layers, outputs=1):
    return [*layers, {"type": "dense", "units": outputs}]


def to_onnx_inputs(frame):
    """Convert `frame` to the input arrays that docs/export.md specifies."""
    if "picture" in frame.columns:
        return {"picture": frame["picture"].to_numpy()}
    frame = frame.with_columns(pl.col(pl.Datetime).dt.epoch("s"))
    return {
        cells.name: (
            cells.fill_null("") if cells.dtype == pl.String else cells.cast(pl.Float64)
        ).to_numpy()
        for cells in frame
    }


def run_onnx(predictor, frame):
    content = to_onnx(predictor)
    onnx.checker.check_model(content, full_check=True)
    session, inputs = onnxruntime.InferenceSession(content), to_onnx_inputs(frame)
    return session.run(None, {node.name: inputs[node.name] for node in session.get_inputs()})


@pytest.mark.parametrize("name", BUILT_IN)
def test_export_matches_predictor_for_each_layer(name):
    layer = {"type": name, **FIELDS.get(name, {})}
    predictor = fit_predictor(
        make_table(), layers=make_layers(layer), optimizer={"learning_rate": 0.05}
    )
    assert check_export(to_onnx(predictor), predictor) < TOLERANCE


@pytest.mark.parametrize("name", list_examples())
def test_export_matches_predictor_for_each_example(name):
    plan = make_plan(load_raw_config(list_examples()[name], ["training.epochs=3"]))
    predictor, config = Fit(plan).run_to_completion(), plan.config
    frame = load_dataset(config.dataset, config.split, config.seed).frame
    assert compute_max_difference(to_onnx(predictor), predictor, to_onnx_inputs(frame)) < TOLERANCE


@pytest.mark.parametrize("classes", [None, ["no", "yes"], ["a", "b", "<c>"], [3, 5, 8]])
def test_export_of_preset_handles_missing_values_dates_and_unseen_category(classes):
    frame, new_frame = (
        make_table(),
        make_table(1).with_columns(pl.col("town").replace("town 3", "Atlantis")),
    )
    if classes:
        ranks = frame["target"].rank("ordinal").to_numpy() - 1
        frame = frame.with_columns(target=np.array(classes)[ranks * len(classes) // ROW_COUNT])
    predictor = fit_predictor(
        frame, dataset={"task": "classification" if classes else "regression"}
    )
    prediction, *others = run_onnx(predictor, new_frame)
    with pytest.warns(NnetWarning, match="absent or rare"):
        expected = predictor.predict_frame(new_frame)
    if classes:
        assert (
            predictor.ensemble.members[0].calibration.temperature != 1
            and len(predictor.ensemble.members) > 1
        )
        assert prediction.tolist() == expected["prediction"].to_list()
        assert others[0] == pytest.approx(expected[:, 1:].to_numpy(), abs=TOLERANCE)
    else:
        tolerance = TOLERANCE * frame["target"].std()
        assert prediction == pytest.approx(expected["prediction"].to_numpy(), abs=tolerance)


@pytest.mark.parametrize("zone", ["Europe/Oslo", "Etc/GMT+5"])
def test_export_takes_dates_as_utc_and_durations_as_seconds(zone):
    sold = pl.col("sold").dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    frame = make_table().select(sold, "target", at=sold.dt.time(), age=sold - sold.min())
    predictor = fit_predictor(frame)
    assert check_export(to_onnx(predictor), predictor) < TOLERANCE
    seconds = frame.with_columns(pl.col("at", "age").cast(pl.Duration("us")).dt.total_seconds())
    expected = predictor.predict_frame(frame)["prediction"].to_numpy()
    tolerance = TOLERANCE * frame["target"].std()
    assert run_onnx(predictor, seconds)[0] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("spelling", [(0.5, 7.5), ("no", "yes"), (False, True)])
def test_export_supports_multiple_targets(spelling):
    random = np.random.default_rng(0)
    frame = make_table().with_columns(
        a=random.choice(spelling, ROW_COUNT), b=random.choice(spelling, ROW_COUNT)
    )
    training = {"precision": "float64"}
    predictor = fit_predictor(
        frame, ["a", "b"], layers=make_layers("gelu", outputs=2), training=training
    )
    assert run_onnx(predictor, frame)[0].shape == (ROW_COUNT, 2)
    assert check_export(to_onnx(predictor), predictor) < TOLERANCE


def test_export_treats_missing_markers_and_infinity_as_missing():
    frame = make_table()
    predictor = fit_predictor(frame, dataset={"missing": ["-999", "?"]}, layers=make_layers())
    marked = frame[:2].with_columns(size=np.array([-999, np.inf]), colour=pl.lit("?"))
    empty = frame[:2].with_columns(size=np.nan, colour=pl.lit(""))
    assert np.array_equal(run_onnx(predictor, marked)[0], run_onnx(predictor, empty)[0])


def test_export_renames_inputs_that_collide_with_outputs():
    names = {"size": "prediction", "serial": "input_prediction", "new": "v1"}
    predictor = fit_predictor(make_table().rename(names), layers=make_layers())
    content = to_onnx(predictor)
    session = onnxruntime.InferenceSession(content)
    inputs = [node.name for node in session.get_inputs()]
    assert inputs == ["input_input_prediction", "input_prediction", "sold", "v1", "colour", "town"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["names"]) == ["target"]
    assert check_export(content, predictor) < TOLERANCE


def test_export_supports_only_embedded_categories():
    predictor = fit_predictor(
        make_table()["town", "target"], layers=make_layers("periodic_embedding")
    )
    assert check_export(to_onnx(predictor), predictor) < TOLERANCE


@pytest.fixture
def model_file(tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(pack_predictor(fit_predictor(make_table(), layers=make_layers())))
    return path


def test_export_needs_only_model_file(model_file, tmp_path):
    assert export_run(model_file, tmp_path / "new" / "model.onnx") < TOLERANCE
    onnx.checker.check_model(tmp_path / "new" / "model.onnx")
    with pytest.raises(InputError, match=r"must end in \.onnx"):
        export_run(model_file, model_file)


def test_export_writes_no_file_on_mismatch(model_file, tmp_path, monkeypatch):
    def export_perturbed_model(predictor):
        other = predictor.ensemble.members[0].model.copy()
        other.layers[-1].biases += 0.001
        return to_onnx(
            dataclasses.replace(predictor, ensemble=Ensemble(predictor.task, [Member(other)]))
        )

    monkeypatch.setattr(export, "to_onnx", export_perturbed_model)
    with pytest.raises(JobError, match="no file was written"):
        export_run(model_file, tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


def test_export_without_extra_reports_install_command(model_file, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r'pip install "\.\[onnx\]"'):
        export_run(model_file, tmp_path / "model.onnx")


@pytest.mark.parametrize("layers", [None, make_layers("tanh")])
@pytest.mark.parametrize(
    "config",
    [
        {"loss": "poisson"},
        {"dataset": {"exposure": "years"}},
        {"dataset": {"exposure": "years"}, "loss": "gamma"},
        {"dataset": {"exposure": "years"}, "loss": {"type": "tweedie", "power": 1.3}},
        {"preprocess": {"target": "log"}},
    ],
)
def test_export_supports_log_link_and_exposure(config, layers):
    years = np.linspace(0.1, 3, ROW_COUNT)
    frame = make_table().with_columns(((pl.col("target") - 1e6) / 2000).exp() * years, years=years)
    predictor = fit_predictor(frame, layers=layers, **config)
    content = to_onnx(predictor)
    assert check_export(content, predictor) < TOLERANCE
    assert "years" in [node.name for node in onnx.load_from_string(content).graph.input]


def test_export_keeps_raw_spellings_of_training():
    spellings = ["Zu\u0308rich", "New\xa0York", " Oslo ", "Bern"]
    frame = make_table().with_columns(colour=pl.Series(spellings * (ROW_COUNT // 4)))
    predictor = fit_predictor(frame, layers=make_layers())
    assert compute_max_difference(to_onnx(predictor), predictor, to_onnx_inputs(frame)) < TOLERANCE


def test_export_check_detects_missing_raw_spellings(monkeypatch):
    frame = make_table().with_columns(colour=pl.Series(["Zu\u0308rich", "Bern"] * (ROW_COUNT // 2)))
    predictor = fit_predictor(frame, layers=make_layers())
    with monkeypatch.context() as patch:
        patch.setattr(CategoryColumn, "_list_alternative_spellings", lambda self: [])
        content = to_onnx(predictor)
    with pytest.raises(JobError, match="differ"):
        check_export(content, predictor)
