"""No default artifact holds a training row, or a value that fewer than 3 rows have."""

import contextlib
import json
import tempfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pytest
import safetensors.numpy
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import nnfs_cli
from nnfs_cli.ensemble import blending
from nnfs_cli.nn import PiecewiseLinearEmbedding, RadialBasis
from nnfs_cli.serving.openapi import describe_api
from nnfs_cli.utils.disclosure import compute_pooled_quantiles, pool_values

ROW_COUNT, BOUND_COUNT = 160, 30
QUICK = "preset=fast", "training.epochs=3"
WORDS = ["late", "broken", "refund", "parcel", "invoice", "thanks", "again", "never", "please"]


@pytest.fixture(autouse=True)
def keep_every_member(monkeypatch):
    """The blend must not hide a member that would disclose rows on another table."""
    monkeypatch.setattr(blending, "MIN_BLEND_WEIGHT", 0)


def generate_token(random):
    return "".join(random.choice(list("bcdfghjklmnpqrstvwxz"), 10))


def generate_numbers(random, low, high):
    """The bounds recur, because the range of any subset of rows may be stored."""
    planted = random.uniform(low, high, ROW_COUNT - 2 * BOUND_COUNT).round(7)
    return random.permutation(np.r_[planted, [low, high] * BOUND_COUNT]), planted


def generate_table(seed, has_text=True):
    """A table, with the strings and the numbers that at most two of its rows have."""
    random, strings, numbers = np.random.default_rng(seed), [], {}

    def plant_strings(cells, template):
        for row in range(0, 40, 2):
            strings.append(generate_token(random))
            cells[row] = cells[row + row % 4 // 2] = template.format(strings[-1])
        return [cells[row] for row in random.permutation(ROW_COUNT)]

    def draw_levels(count):
        return [f"level_{code}" for code in random.integers(count, size=ROW_COUNT)]

    columns = {
        "id": [generate_token(random) for _ in range(ROW_COUNT)],
        "dropped": [generate_token(random) for _ in range(ROW_COUNT)],
        "few_levels": plant_strings(draw_levels(3), "{}"),
        "many_levels": plant_strings(draw_levels(12), "{}@example.org"),
        "group": np.arange(ROW_COUNT) % 20,
    }
    strings += columns["id"] + columns["dropped"]
    for name, bounds in {"salary": (2e4, 9e4), "balance": (-500, 700), "weight": (1, 3)}.items():
        columns[name], numbers[name] = generate_numbers(random, *bounds)
    if has_text:
        texts = [" ".join(random.choice(WORDS, 6)) for _ in range(ROW_COUNT)]
        columns["note"] = plant_strings(texts, "late parcel for {}")
        sizes = [f"{size} kg" for size in random.integers(10, 60, ROW_COUNT)]
        strings.append(generate_token(random))
        columns["size"] = [f"35 {strings[-1]}", *sizes[1:]]
    signal = np.sin(columns["salary"] / 9e3) + columns["balance"] / 500
    columns["amount"] = (500 + 100 * signal + random.normal(0, 5, ROW_COUNT)).round(7)
    numbers["amount"] = np.sort(columns["amount"])[5:-5]  # the training range may be stored
    columns["churn"] = np.where(signal > np.median(signal), "yes", "no")
    return pl.DataFrame(columns), strings, numbers


def write_config(frame, target, **sections):
    frame.write_csv("table.csv")
    other = "churn" if target == "amount" else "amount"
    dataset = {
        "path": str(Path("table.csv").resolve()),
        "target": target,
        "weight": "weight",
        "drop": ["dropped", other],
        "columns": {"note": "text", "size": "mixed"} if "note" in frame else {},
    }
    return json.dumps({"dataset": dataset, **sections})


def read_header_numbers(path):
    with safetensors.safe_open(path, "numpy") as file:
        (header,), numbers = file.metadata().values(), []
    json.loads(header, parse_float=lambda text: numbers.append(float(text)))
    return np.array(numbers)


def read_arrays(run):
    """Return the stored arrays, except trained weights, which can match a value by chance."""
    tensors = safetensors.numpy.load_file(run / "model.safetensors")
    arrays = [array for name, array in tensors.items() if not name.endswith(("weights", "biases"))]
    arrays.append(read_header_numbers(run / "model.safetensors"))
    if (run / "model.onnx").exists():
        constants = map(numpy_helper.to_array, onnx.load(run / "model.onnx").graph.initializer)
        arrays += [array for array in constants if array.dtype == np.float64]
    return [array.ravel() for array in arrays if array.dtype.kind in "fu"]


def find_disclosures(run, frame, strings, numbers):
    predictor = nnfs_cli.load(run)
    names = "model.safetensors", "model.onnx", "report.md", "report.html"
    documents = {name: (run / name).read_bytes() for name in names if (run / name).exists()}
    documents["openapi.json"] = json.dumps(describe_api(predictor, pl.Schema())).encode()
    printed = [f"{abs(value):.7f}"[:9] for name in ("salary", "balance") for value in numbers[name]]
    for name, content in documents.items():
        searched = [*strings, *printed, str(Path.cwd())]
        yield from (f"{text} in {name}" for text in searched if text.encode() in content)

    arrays = read_arrays(run)
    hashes = np.concatenate([[0], *(array for array in arrays if array.dtype == np.uint32)])
    yield from (f"hash of {text}" for text in strings if zlib.crc32(text.encode()) in hashes)
    if "note" in frame:
        counts = frame["note"].value_counts().filter(pl.col("count") < 3)
        yield from (text for text in counts["note"] if zlib.crc32(text.encode()) in hashes)

    stored = np.concatenate([array.astype(np.float32) for array in arrays])
    features = predictor.encoder.transform(frame, is_new=False)
    feature_indices = {column.name: column.feature_indices for column in predictor.encoder.columns}
    for name, planted in numbers.items():
        scaled = (
            features[np.isin(frame[name], planted), feature_indices[name][0]]
            if name in feature_indices
            else []
        )
        for value in np.intersect1d(np.float32([*planted, *np.abs(planted), *scaled]), stored):
            yield f"{value} of {name}"
    if "note" in feature_indices:
        scores, counts = np.unique(features[:, feature_indices["note"][0]], return_counts=True)
        background = predictor.background[:, feature_indices["note"][0]]
        yield from (
            f"text score {score}" for score in np.intersect1d(scores[counts < 3], background)
        )
    if curve := predictor.threshold_curve:
        steps = np.diff([curve.true_positives, curve.false_positives], prepend=0)
        if np.isin(np.float32(steps), np.float32(numbers["weight"])).any():
            yield "a row's weight"
    for member in predictor.ensemble.members:
        yield from find_rows_in_centres(member.model, features)


def embed_rows(model, features):
    """Return `features` in the coordinates of a kernel ridge member's centres."""
    embedding_model = nnfs_cli.Model()
    embedding_model.add(PiecewiseLinearEmbedding(model.layers[0].columns, size=1, bins=32))
    embedding_model.set(loss="mse")
    embedding_model.finalize(features.shape[1])
    for name, values in embedding_model.tensors().items():
        values[...] = model.tensors()[name]
    return embedding_model.predict(features)[:, model.layers[1].columns]


def find_rows_in_centres(model, features):
    if isinstance(basis := model.layers[1], RadialBasis):
        rows = embed_rows(model, features)
        is_row = np.abs(rows[:, None] - basis.centres.T).max(axis=2) < 1e-5
        yield from (f"row {row}" for row in np.flatnonzero(is_row.any(axis=1)))


@settings(
    derandomize=True,
    deadline=None,
    max_examples=2,
    phases=[Phase.generate],  # a seed does not shrink
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(seed=st.integers(0, 2**16))
@pytest.mark.parametrize(
    ("target", "has_text", "split"),
    [
        ("amount", False, {}),
        ("churn", False, {"train": 1}),
        ("churn", True, {}),
        ("amount", True, {"kind": "group", "column": "group"}),
    ],
)
def test_default_artifacts_hold_no_planted_value(nnet, train, target, has_text, split, seed):
    frame, strings, numbers = generate_table(seed, has_text)
    with contextlib.chdir(tempfile.mkdtemp(dir=Path.cwd())):
        run = train(write_config(frame, target, split=split), *QUICK)
        nnet("plot", run)
        if not has_text:
            assert "training rows" not in nnet("export", run, "-o", run / "model.onnx").stderr
        assert "prototypes" in nnfs_cli.load(run).ensemble.blend_weights
        assert list(find_disclosures(run, frame, strings, numbers)) == []


def test_neighbours_store_rows_and_train_and_export_warn(nnet):
    frame, strings, numbers = generate_table(0, has_text=False)
    Path("config.yaml").write_text(write_config(frame, "amount", split={"train": 1}))
    trained = nnet("train", "config.yaml", *QUICK, "ensemble.neighbours=500", "--out", "run")
    exported = nnet("export", "run", "-o", "model.onnx")
    assert "ensemble.neighbours, model.safetensors can contain training rows" in trained.stderr
    assert "ensemble.neighbours, model.onnx contains training rows" in exported.stderr
    disclosures = set(find_disclosures(Path("run"), frame, strings, numbers))
    assert disclosures >= {f"row {row}" for row in range(ROW_COUNT)}
    assert "prototypes" not in nnfs_cli.load("run").ensemble.blend_weights


def test_duplicate_rows_are_stored_only_with_recall(nnet, train):
    random = np.random.default_rng(0)
    distinct = pl.DataFrame(random.normal(size=(60, 4)), ["a", "b", "c", "y"])
    frame = pl.concat([distinct] * 4).with_columns(y=pl.col("y") + 3 * pl.col("a").sin())
    frame.write_csv("table.csv")
    predictor = nnfs_cli.load(train("dataset: {path: table.csv, target: y}", *QUICK))
    assert predictor.ensemble.duplicate_lookup is None
    assert "prototypes" in predictor.ensemble.blend_weights
    for member in predictor.ensemble.members:
        assert list(find_rows_in_centres(member.model, predictor.encode_features(frame))) == []

    trained = nnet("train", "config.yaml", *QUICK, "ensemble.recall=true", "--out", "run")
    assert "ensemble.recall, model.safetensors can contain hashes" in trained.stderr
    assert "ensemble.recall, m.onnx contains hashes" in nnet("export", "run", "-o", "m.onnx").stderr


def test_prototypes_do_not_disclose_values_of_sparse_column(train):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.normal(size=(400, 7)), [*"abcdef", "y"])
    frame = frame.with_columns(bonus=np.r_[random.uniform(1000, 9000, 16), np.zeros(384)])
    frame.write_csv("table.csv")
    predictor = nnfs_cli.load(train("dataset: {path: table.csv, target: y}", *QUICK))
    members = [m for m in predictor.ensemble.members if m.base_learner == "prototypes"]
    assert members
    for model in (member.model for member in members):
        assert model.layers[1].columns[-1] == 13  # the embedding of bonus
        embedded = embed_rows(model, predictor.encode_features(frame))[:, -1]
        interior = np.sort(embedded[:16])[3:-3]  # the extremes saturate the embedding
        recovered = 3 * model.layers[1].centres[-1] - 2 * embedded[-1]  # from (0, 0, value)
        assert np.abs(recovered[:, None] - interior).min() > 1e-5


def test_declared_radial_basis_layer_warns(nnet):
    layers = "[{type: radial_basis, units: 9}, {type: dense, units: 3}]"
    Path("config.yaml").write_text(f"{{dataset: iris, layers: {layers}, training: {{epochs: 1}}}}")
    assert "radial_basis" in nnet("train", "config.yaml", "--out", "run").stderr
    assert "radial_basis" in nnet("export", "run", "-o", "model.onnx").stderr


def test_target_encoding_omits_infrequent_levels_and_pairs(nnet, train):
    random = np.random.default_rng(0)
    customers = np.r_[np.repeat(np.arange(220), 4), np.arange(220, 370)]
    amounts = random.normal(2000, 500, 370)[customers] + random.normal(0, 50, len(customers))
    columns = {
        "customer": [f"customer{number}@example.org" for number in customers],
        "shop": [f"shop {code}" for code in random.integers(40, size=len(customers))],
        "amount": amounts.round(2),
    }
    pl.DataFrame(columns).write_csv("claims.csv")
    run = train("{dataset: {path: claims.csv, target: amount}, split: {train: 1}}", *QUICK)
    nnet("export", run, "-o", "model.onnx")
    for content in (run / "model.safetensors").read_bytes(), Path("model.onnx").read_bytes():
        stored_customers = [
            index for index in range(370) if f"customer{index}@".encode() in content
        ]
        assert stored_customers == list(range(220))
    encodings = [
        member.target_encoder
        for member in nnfs_cli.load(run).ensemble.members
        if member.target_encoder
    ]
    assert encodings
    for encoding in encodings:
        means, log_counts = encoding.encodings[:-1].T
        assert np.expm1(log_counts).min() > 2.99
        assert np.diff(np.unique(means)).min() > 0.02  # rounded, so members cannot be differenced


def test_bin_edges_are_not_values_of_single_rows():
    values = np.random.default_rng(0).normal(size=(40, 2))
    model = nnfs_cli.Model(precision="float64")
    model.add(layer := PiecewiseLinearEmbedding(bins=64))
    model.set(loss="mse")
    model.finalize(2)
    assert not np.isin(layer.fit_bins(values), values).any()


def test_column_with_three_values_is_left_out(train):
    bonuses = [1313.13, 4242.42, 7777.71, *[None] * 37]
    pl.DataFrame({"x": np.sin(range(40)), "bonus": bonuses, "y": np.cos(range(40))}).write_csv(
        "t.csv"
    )
    run = train("{dataset: {path: t.csv, target: y}, split: {train: 1}}", *QUICK)
    assert [column.name for column in nnfs_cli.load(run).encoder.columns] == ["x"]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([0, 1, 2.5]) | st.floats(-1e300, 1e300), min_size=3, max_size=40))
def test_pool_values_gives_each_value_at_least_three_rows(values):
    values = np.array(values, float)
    pooled = pool_values(np.append(values, np.nan))
    assert np.isnan(pooled[-1])
    assert np.unique(pooled[:-1], return_counts=True)[1].min() >= 3
    is_frequent = (values[:, None] == values).sum(axis=1) >= 3
    assert np.array_equal(pooled[:-1][is_frequent], values[is_frequent])
    quantiles = compute_pooled_quantiles(values, np.linspace(0, 1, 9))
    assert np.isin(quantiles, pooled).all() and (np.diff(quantiles) >= 0).all()
