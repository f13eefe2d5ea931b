import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread
from polars.testing import assert_frame_equal

from nnfs_cli import load
from nnfs_cli.inspection import contributions, shapley
from nnfs_cli.utils.errors import InputError

FORMAT_1 = Path(__file__).parents[1] / "store" / "format_1"
TARGETS = ["price", "rent", "sold", "let", "grade", "claims"]


@pytest.fixture
def homes(houses, tmp_path):
    """homes.csv: the houses, with a date, a text, some missing values and more targets."""
    random, area = np.random.default_rng(1), houses["area"].to_numpy()
    words = ["bright", "damp", "quiet", "noisy", "large", "old", "new", "flat", "roof", "view"]
    years = random.uniform(0.2, 3, 300)
    frame = houses.drop("id").with_columns(
        built=pl.Series(np.datetime64("2001-01-01") + random.integers(5000, size=300)),
        note=pl.Series([" ".join(random.choice(words, 7)) for _ in area]),
        base=pl.Series(random.normal(size=300)).scatter(range(0, 300, 9), None),
        years=years,
        rent=area * 5 + random.normal(0, 30, 300),
        let=pl.Series(np.where(houses["garden"] == "Large", "yes", "no")),
        grade=pl.Series(np.array(["low", "mid", "top"])[np.digitize(area, [80, 140])]),
        claims=random.poisson(years * area / 50),
    )
    frame.write_csv(tmp_path / "homes.csv")
    return frame


@pytest.fixture
def train_homes(train, homes):
    def train_homes(targets, *arguments):
        dropped = [name for name in TARGETS if name not in targets]
        dataset = f"path: homes.csv, target: {targets}, drop: {dropped}, columns: {{note: text}}"
        return train(f"dataset: {{{dataset}}}\ntraining: {{epochs: 8}}", *arguments)

    return train_homes


def compute_exact_shapley_values(predictor, frame):
    """Average marginal contributions over all column permutations and background rows."""
    columns, background = predictor.encoder.columns, predictor.background
    values = np.zeros((len(frame), len(columns)))
    for row, features in enumerate(predictor.encode_features(frame)):
        coalition_values = {}
        for mask in itertools.product([False, True], repeat=len(columns)):
            points = background.copy()
            for column in itertools.compress(columns, mask):
                points[:, column.feature_indices] = features[column.feature_indices]
            key = frozenset(np.flatnonzero(mask).tolist())
            coalition_values[key] = predictor.ensemble.predict_outputs(points)[:, -1].mean()
        orders = list(itertools.permutations(range(len(columns))))
        for order, position in itertools.product(orders, range(len(columns))):
            step = (
                coalition_values[frozenset(order[: position + 1])]
                - coalition_values[frozenset(order[:position])]
            )
            values[row, order[position]] += step / len(orders)
    return values


@pytest.mark.parametrize(
    ("targets", "arguments"),
    [
        (["price"], ["preprocess.target=log"]),
        (["sold"], []),
        (["grade"], []),
        (["price", "rent"], []),
        (["sold", "let"], []),
        (["claims"], ["loss=poisson", "dataset.exposure=years"]),
    ],
)
def test_attributions_sum_to_each_output(train_homes, homes, targets, arguments):
    predictor, rows = load(train_homes(targets, *arguments) / "model.safetensors"), homes[:5]
    outputs, attributions = predictor.predict_outputs(rows), predictor.contributions(rows)
    inputs = {"area", "town", "garden", "built", "note", "years", "input_base"}
    assert set(attributions.columns) == inputs | {"base"}
    default_output = {"sold": outputs[:, -1], "grade": outputs.max(axis=1)}.get("".join(targets))
    expected = outputs[:, 0] if default_output is None else default_output
    assert attributions.sum_horizontal().to_numpy() == pytest.approx(expected, rel=1e-5)
    for name, output in zip(predictor.names, outputs.T, strict=True):
        total = predictor.contributions(rows, of=name).sum_horizontal()
        assert total.to_numpy() == pytest.approx(output, rel=1e-5)


def test_attributions_are_exact_for_three_columns(train_houses, houses):
    predictor = load(train_houses("sold"))
    attributions = predictor.contributions(houses[:4]).drop("base").to_numpy()
    assert attributions == pytest.approx(
        compute_exact_shapley_values(predictor, houses[:4]), abs=1e-6
    )


def test_ensemble_attributions_approximate_exact_values(train_homes, homes):
    predictor = load(train_homes(["sold"], "training.epochs=30"))
    exact, attributions = (
        compute_exact_shapley_values(predictor, homes[:4]),
        predictor.contributions(homes[:4]),
    )
    assert abs(attributions.drop("base").to_numpy() - exact).mean() < 0.05 * abs(exact).mean()


def test_attributions_sum_to_prediction_with_duplicate_lookup(train):
    random = np.random.default_rng(0)
    distinct_rows, index = random.normal(size=(300, 4)), random.integers(300, size=900)
    frame = pl.DataFrame(distinct_rows[index], schema=["a", "b", "c", "y"])
    frame.write_csv("duplicates.csv")
    predictor = load(
        train(
            "dataset: {path: duplicates.csv, target: y}\ntraining: {epochs: 3}",
            "ensemble.recall=true",
        )
    )
    assert predictor.ensemble.duplicate_lookup
    total = predictor.contributions(frame[:9]).sum_horizontal().to_numpy()
    assert total == pytest.approx(predictor.predict(frame[:9]), abs=1e-5)


def test_single_column_attribution_equals_total_effect(train_houses, houses):
    predictor = load(train_houses("price", "dataset.drop=[id, sold, town, garden]"))
    base = predictor.ensemble.predict_outputs(predictor.background).mean()
    effects = predictor.contributions(houses[:9])["area"].to_numpy()
    assert effects == pytest.approx(predictor.predict(houses[:9]) - base, abs=0.1)


def test_attributions_are_independent_of_batch_and_block_size(train_homes, homes, monkeypatch):
    predictor = load(train_homes(["grade"]))
    batched, expected = (
        predictor.contributions(homes[:8]),
        predictor.predict_frame(homes[:3], reasons=2),
    )
    assert_frame_equal(predictor.contributions(homes[5:6]), batched[5:6], abs_tol=1e-6)
    assert predictor.contributions(homes[:0]).columns == batched.columns
    monkeypatch.setattr(shapley, "BLOCK_SIZE", 20_000)
    monkeypatch.setattr(contributions, "BLOCK_SIZE", 10)
    assert_frame_equal(predictor.predict_frame(homes[:3], reasons=2), expected, abs_tol=1e-6)


def test_background_matches_marginals_and_contains_no_training_row(train_homes, homes):
    predictor = load(train_homes(["price"]))
    features, background = predictor.encode_features(homes), predictor.background
    assert not np.isclose(background[:, None], features).all(axis=2).any()
    for column in predictor.encoder.columns:
        synthetic, real = background[:, column.feature_indices], features[:, column.feature_indices]
        assert (real.min(axis=0) - 0.1 <= synthetic).all() and (
            synthetic <= real.max(axis=0) + 0.1
        ).all()
        if column.name == "area":
            assert synthetic.mean() == pytest.approx(real.mean(), abs=0.1)


def test_predict_adds_largest_attributions(train_houses, houses, nnet):
    run = train_houses("price")
    nnet("predict", run, "houses.csv", "--reasons", 9, "-o", "out.parquet")
    output, values = pl.read_parquet("out.parquet"), load(run).contributions(houses).drop("base")
    assert output.columns[1:] == [
        f"{prefix}_{k}" for k in (1, 2, 3) for prefix in ("reason", "effect")
    ]
    for row, effects in zip(output.rows(), values.rows(named=True), strict=True):
        assert list(row[1::2]) == sorted(effects, key=lambda name: -abs(effects[name]))
        assert row[2::2] == pytest.approx([effects[name] for name in row[1::2]])
    assert "1 or more" in nnet("predict", run, "houses.csv", "--reasons", 0, status=2).stderr
    with pytest.raises(InputError, match="no output 'rent'"):
        load(run).contributions(houses, of="rent")


def test_attributions_cover_each_target(train_homes, homes, nnet):
    run = train_homes(["price", "rent"])
    output = load(run).predict_frame(homes[:2], reasons=1)
    assert output.columns[2:] == [
        f"{prefix}_1_{target}" for prefix in ("reason", "effect") for target in ("price", "rent")
    ]
    explanation = json.loads(
        nnet("explain", run, "--data", "homes.csv", "--row", 2, "--json").stdout
    )
    for target in "price", "rent":
        assert explanation[target]["total"] == pytest.approx(
            output[f"prediction_{target}"][1], rel=1e-5
        )
        assert next(iter(explanation[target]["effects"])) == output[f"reason_1_{target}"][1]


def test_explain_shows_one_row(train_houses, houses, nnet):
    run = train_houses("sold")
    output = nnet("explain", run, "--data", "houses.csv", "--row", 300).stdout
    assert "Row 300: probability of yes" in output
    assert houses["town"][299] in output
    assert imread(run / "row_300.png").std() > 0.03
    for arguments, message in [
        (["--data", "houses.csv", "--row", 301], "only 300 rows"),
        (["--data", "houses.csv", "--row", 0], "must be at least 1"),
        (["--row", 1], "require --data"),
    ]:
        assert message in nnet("explain", run, *arguments, status=2).stderr


def test_report_includes_attribution_summary(train_houses, nnet):
    run = train_houses("price")
    nnet("plot", run)
    assert 'alt="reasons.png"' in (run / "report.html").read_text(encoding="utf-8")


def test_format_1_run_rebuilds_background_from_data(nnet, tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    arguments = "prices.csv", "--reasons", 1
    assert "reason_1" in nnet("predict", "run", *arguments).stdout
    assert "Retrain" in nnet("predict", "run/model.safetensors", *arguments, status=2).stderr
