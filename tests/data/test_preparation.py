import subprocess
import sys

import numpy as np
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import datasets

from nnfs_cli.data.io.files import load_dataset, read_table
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.settings import Dataset, Preprocess, Split
from nnfs_cli.model_selection.splitting import Splitter
from nnfs_cli.pipeline.preparation import prepare_dataset, restore_dataset
from nnfs_cli.utils.components import to_dict
from nnfs_cli.utils.errors import InputError, NnetWarning

ALL = Split(train=1)


def make_table(y, **columns):
    return {"x": np.random.default_rng(0).normal(size=len(y)), **columns, "y": y}


def load_builtin(name, **options):
    return load_dataset(Dataset(type=name, **options), Split(), 0).frame.to_numpy()


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_bundled_datasets_match_scikit_learn(name):
    expected = getattr(datasets, f"load_{name}")(
        **({"scaled": False} if name == "diabetes" else {})
    )
    actual = load_builtin(name)
    np.testing.assert_array_equal(actual[:, :-1].astype(float), expected.data)
    labels = expected.target if name == "diabetes" else expected.target_names[expected.target]
    assert actual[:, -1].tolist() == labels.tolist()


def test_generated_datasets_match_formulas():
    np.testing.assert_allclose(
        load_builtin("sine", samples=4), [[0, 0], [0.25, 1], [0.5, 0], [0.75, -1]], atol=1e-15
    )
    x1, x2, label = load_builtin("spiral", samples=500, classes=2).T
    radius = np.tile(np.linspace(0, 1, 500), 2)
    np.testing.assert_allclose(np.hypot(x1, x2), radius)
    noise = np.angle((x2 + 1j * x1) * np.exp(-10j * (label + radius))) / 2.5
    assert noise[radius > 0].std() == pytest.approx(0.2, abs=0.02)
    x1, x2, label = load_builtin("vertical", samples=500).T
    np.testing.assert_allclose([(x1 - label / 3).std(), x2.mean()], [0.1, 0.5], atol=0.01)


def test_binary_generated_datasets_match_formulas():
    x1, x2, label = load_builtin("xor", samples=2, noise=0).T
    assert len({*zip(x1, x2, strict=True)}) == 4 and ((x1 * x2 < 0) == label).all()
    x1, x2, label = load_builtin("moons", noise=0).T
    np.testing.assert_allclose(np.hypot(x1 - label, x2 - label / 2), 1)
    assert x2[label == 0].min() >= 0 and x2[label == 1].max() <= 0.5 and label.sum() == 100
    x1, x2, label = load_builtin("circles", noise=0).T
    np.testing.assert_allclose(np.hypot(x1, x2), np.where(label, 0.5, 1))
    noise = load_builtin("circles", samples=900) - load_builtin("circles", samples=900, noise=0)
    np.testing.assert_allclose(noise.std(axis=0), [0.1, 0.1, 0], atol=0.01)


@pytest.mark.parametrize("options", [{"type": "iris", "noise": 0}, {"type": "xor", "classes": 3}])
def test_dataset_rejects_setting_of_another_builtin(options):
    with pytest.raises(ValueError, match="applies only to"):
        Dataset(**options)


def test_generated_test_split_spans_dataset():
    dataset = Dataset(type="sine")
    data = prepare_dataset(load_dataset(dataset, Split(), 0), dataset, Split(), Preprocess(), 0)
    assert np.histogram(data.splits["test"], 4, (0, 1000))[0].min() > 10


def test_prepare_imports_no_heavy_library():
    script = (
        "import sys; from nnfs_cli.data.io.files import load_dataset;"
        "from nnfs_cli.data.settings import Dataset, Preprocess, Split;"
        "from nnfs_cli.pipeline.preparation import prepare_dataset; d = Dataset(type='iris');"
        "prepare_dataset(load_dataset(d, Split(), 0), d, Split(), Preprocess(), 0);"
        "sys.exit(bool({'sklearn', 'scipy', 'pandas', 'pyarrow'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_split_ratios_are_completed_and_validated():
    assert Split().ratios == {"train": 0.8, "validation": 0.1, "test": 0.1}
    assert Split(test=0.3).ratios == {"train": 0.7, "validation": 0, "test": 0.3}
    with pytest.raises(ValueError, match=r"Set `train` to 0\.8"):
        Split(train=0.7, test=0.2)


def test_split_shuffles_and_stratifies_by_seed(prepare_data):
    table = make_table(["a"] * 50 + ["b"] * 30 + ["c"] * 20)
    data = prepare_data(table)
    for name in ("validation", "test"):
        assert np.bincount(data.targets[data.splits[name], 0].astype(int)).tolist() == [5, 3, 2]
    assert data.splits["test"].tolist() == prepare_data(table).splits["test"].tolist()
    assert data.splits["test"].tolist() != prepare_data(table, seed=1).splits["test"].tolist()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    keys=st.lists(st.integers(0, 9), min_size=8, max_size=60).filter(lambda k: len(set(k)) > 3),
    kind=st.sampled_from(["stratified", "group", "time"]),
)
def test_splitter_preserves_split_and_fold_invariants(keys, kind):
    keys, rows = np.array(keys), np.arange(len(keys))
    splitter = Splitter(kind, keys)
    train, validation, test = splitter.split(rows, Split().ratios, 0).values()
    assert sorted([*train, *validation, *test]) == rows.tolist()
    folds = splitter.draw_folds(rows, 3, 0)
    if kind != "time":
        assert sorted(np.concatenate([held_out for _, held_out in folds])) == rows.tolist()
    if kind == "stratified":
        assert set(keys[train]) == set(keys)
        return
    for earlier, later in [(train, validation), (validation, test), (train, test), *folds]:
        assert len(earlier) and len(later)
        assert not set(keys[earlier]) & set(keys[later])
        assert kind == "group" or keys[earlier].max() < keys[later].min()


@pytest.mark.parametrize(
    ("times", "group_count", "expected"),
    [
        ([6, 5, 4, 3, 2, 1], 3, [2, 2, 1, 1, 0, 0]),
        ([1, 1, 1, 2, 3, 4], 2, [0, 0, 0, 1, 1, 1]),
        ([1, 1, 1, 1, 1, 2], 5, [0, 0, 0, 0, 0, 1]),
        ([7, 7], 3, [0, 0]),
    ],
)
def test_assign_groups_balances_row_counts_and_preserves_ties(times, group_count, expected):
    splitter = Splitter("time", np.array(times))
    assert splitter.assign_groups(np.arange(len(times)), group_count).tolist() == expected


def test_split_follows_time_group_and_column(houses, prepare_data):
    data = prepare_data(houses, Split(kind="time", column="Sold"))
    sold = np.array([row[3] for row in houses[1:]])
    assert sold[data.splits["train"]].max() < sold[data.splits["test"]].min()
    data = prepare_data(houses, Split(kind="group", column="city"))
    assert [len(set(rows % 3)) for rows in data.splits.values()] == [1, 1, 1]
    assert "city" not in [column.name for column in data.encoder.columns]
    table = make_table(np.arange(6) / 7, part=["train", "Test", "train", "val", "train", "train"])
    data = prepare_data(table, Split(kind="column", column="part"))
    assert [rows.tolist() for rows in data.splits.values()] == [[0, 2, 4, 5], [3], [1]]
    with pytest.raises(InputError, match=r"line 2: column 'city'.*train, validation or test"):
        prepare_data(houses, Split(kind="column", column="city"))


def test_separate_test_file_may_differ_in_column_order_and_dialect(
    houses, prepare_data, write_file
):
    test = [row[::-1] for row in [houses[0], *houses[31:]]]
    data = prepare_data(houses[:31], Split(test_path=write_file(test, "test.csv", ";")))
    assert [len(rows) for rows in data.splits.values()] == [27, 3, 10]
    np.testing.assert_array_equal(
        data.features, data.encoder.transform(read_table(write_file(houses)))
    )
    test[4][-1] = "oops"
    with pytest.raises(InputError, match=r"test\.csv line 5: column 'area'"):
        prepare_data(houses[:31], Split(test_path=write_file(test, "test.csv")))


def test_prepare_accepts_pooled_and_explicit_splits(houses, prepare_data):
    pooled = prepare_data(houses, options={"pool": True})
    assert [len(rows) for rows in pooled.splits.values()] == [36, 0, 4]
    assert prepare_data(houses, options={"splits": pooled.splits}).encoder == pooled.encoder


def test_resolved_settings_reproduce_preparation(houses, prepare_data):
    data = prepare_data(houses)
    dataset, split = Dataset(**to_dict(data.dataset)), Split(**to_dict(data.split))
    repeated = prepare_dataset(load_dataset(dataset, split, 0), dataset, split, Preprocess(), 0)
    assert (repeated.encoder, repeated.fingerprint) == (data.encoder, data.fingerprint)
    assert (dataset.task, dataset.columns["sold"]) == ("classification", "date")


def test_split_assigns_rare_classes_to_training(prepare_data):
    with pytest.warns(NnetWarning, match="one or two rows have the class 'one', 'two'"):
        data = prepare_data(
            make_table(["a"] * 20 + ["one", "two", "two"]), Split(train=0.4, test=0.6)
        )
    assert set(data.targets[data.splits["train"], 0]) == {0, 1, 2}


def test_encoder_is_independent_of_held_out_cells(houses, prepare_data):
    before = prepare_data(houses)
    for row in (before.splits["test"][0], before.splits["validation"][0]):
        houses[row + 1][:4] = [1e9, "", "Atlantis", "1901-01-01"]
    assert prepare_data(houses).encoder == before.encoder


def test_rows_with_missing_target_are_dropped_and_counted(houses, prepare_data):
    houses[3][-1] = houses[9][-1] = ""
    with pytest.warns(NnetWarning, match="Excluded 2 rows with no target, from table.csv line 4"):
        data = prepare_data(houses)
    assert set(range(40)) - set(data.source_rows) == {2, 8}


def test_na_target_is_missing_if_number_columns_use_na(houses, prepare_data):
    houses[3][-1] = houses[5][0] = "NA"
    with pytest.warns(NnetWarning, match="Excluded 1 row"):
        assert len(prepare_data(houses).encoder.task.classes) == 2
    with pytest.warns(NnetWarning, match="one or two rows"):
        assert "NA" in prepare_data(houses, missing=[]).encoder.task.classes


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (range(3, 10), "regression"),
        ([0.5, 1.5, 2], "regression"),
        (range(10), "classification"),
        ([-1, 1], "classification"),
        ([True, False], "classification"),
    ],
)
def test_task_summary_names_inferred_task_and_setting(values, task, prepare_data):
    data = prepare_data(make_table(list(values) * 5))
    assert data.encoder.task.name == task
    assert task in data.summaries[-1].reason
    assert "dataset.task" in data.summaries[-1].reason


@pytest.mark.parametrize(
    ("labels", "setting", "positive"),
    [
        (["yes", "yes", "no"], None, "yes"),
        ([1, 1, 0], None, 1),
        (["sound", "sound", "fraud"], None, "fraud"),
        (["yes", "no"], "No", "no"),
    ],
)
def test_positive_class_has_index_one(labels, setting, positive, prepare_data):
    assert (
        prepare_data(make_table(labels * 5), positive=setting).encoder.task.classes[1] == positive
    )


def test_prepare_supports_multiple_targets_and_weights(prepare_data):
    table = make_table([0, 1, 1] * 4, z=["no", "yes"] * 6, w=np.arange(1.0, 13))
    data = prepare_data(table, target=["y", "z"], weight="w")
    assert (data.encoder.task.name, data.encoder.shape.size) == ("multilabel", 1)
    assert data.encoder.task.decode_outputs(data.targets)[:, 1].tolist() == table["z"]
    assert data.weights.tolist() == list(range(1, 13))
    data = prepare_data(table, target=["y", "w"])
    np.testing.assert_allclose(
        data.encoder.task.convert_outputs(data.targets)[:, 1], range(1, 13), atol=1e-5
    )
    with pytest.raises(InputError, match=r"column 'x'.*weight"):
        prepare_data(table, weight="x")


@pytest.mark.parametrize(
    ("y", "reason"),
    [(["a"] * 9, "only the class 'a'"), (["a", "b"], "2 rows"), ([2.5] * 9, "two distinct values")],
)
def test_prepare_rejects_insufficient_data(y, reason, prepare_data):
    with pytest.raises(InputError, match=reason):
        prepare_data(make_table(y))


def test_misspelled_target_error_suggests_nearest_name(houses, prepare_data):
    with pytest.raises(InputError, match="Did you mean garden"):
        prepare_data(houses, target="gardn")


def test_leak_check_names_leaking_columns(prepare_data):
    a, b = np.random.default_rng(1).normal(size=(2, 40))
    with pytest.warns(NnetWarning, match="determined by 'cents', which biases"):
        prepare_data(make_table(a, cents=100 * a))
    with pytest.warns(NnetWarning, match="determined by 'a', 'b', which biases"):
        prepare_data(make_table(a + b, a=a, b=b))
    with pytest.warns(NnetWarning, match="determined by 'code', which biases"):
        prepare_data(make_table(["cat", "dog"] * 20, code=["c", "d"] * 20))


def test_restore_finds_same_duplicates_with_infrequent_levels(prepare_data):
    random = np.random.default_rng(0)
    a, b, y = random.normal(size=(3, 150)).repeat(4, axis=1)
    shops = [f"shop{n}" for n in random.integers(150, size=300).repeat(2)]
    table = to_table({"a": a, "b": b, "shop": shops, "y": y})
    with pytest.warns(NnetWarning, match="rows duplicate"):
        data = prepare_data(table, Split(test=0.5))
    stored = data.encoder, data.source_rows, data.splits, data.summaries, np.float32
    restored = restore_dataset(table, data.dataset, data.split, *stored)
    np.testing.assert_array_equal(restored.splitter.duplicates, data.splitter.duplicates)


def test_duplicate_check_counts_rows_in_separate_file(houses, prepare_data, write_file):
    split = Split(train=1, test_path=write_file(houses[:11]))
    with pytest.warns(NnetWarning) as caught:
        prepare_data(houses, split)
    assert "10 of 10 held-out rows duplicate a training row" in str(caught[-1].message)


def test_size_limit_errors_name_limit(prepare_data, write_file, tmp_path):
    with pytest.raises(InputError, match="20,001 columns, but the limit is 20,000"):
        read_table(write_file([range(20_001)]))
    with pytest.raises(InputError, match="10,001 classes, but the limit is 10,000"):
        prepare_data(make_table(np.arange(10_001)), task="classification")
    with pytest.raises(InputError, match="GiB of memory"):
        load_builtin("sine", samples=10**12)
    with xlsxwriter.Workbook(tmp_path / "corner.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 1)
    with pytest.raises(InputError, match="GiB of memory"):
        read_table(tmp_path / "corner.xlsx")


@pytest.mark.parametrize("variant", ["LOW", "low.", "\uff4cow"])
def test_label_variant_creates_no_class(variant, houses, prepare_data, assert_clean):
    houses[1][-1] = variant
    with pytest.warns(NnetWarning, match="read as 'low'"):
        data = prepare_data(houses)
    assert_clean(data)


def test_integer_and_float_labels_are_one_class(prepare_data):
    data = prepare_data({"x": np.sqrt(np.arange(30)), "y": ["0", "1", "1.0"] * 10})
    assert data.encoder.task.classes == [0, 1]
    assert data.targets.sum() == 20


def test_duplicate_check_ignores_chance_duplicates(prepare_data, recwarn):
    a, b, y = np.random.default_rng(0).random((3, 200)) < 0.5
    prepare_data({"a": a, "b": b, "y": y})
    assert not recwarn
