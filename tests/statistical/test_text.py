"""Text columns: accuracy, cross-fitting, stored data and input validation."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nnfs_cli import load
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.limits import MAX_TEXT_LENGTH
from nnfs_cli.data.settings import Dataset, Preprocess, Split
from nnfs_cli.pipeline.preparation import prepare_dataset
from nnfs_cli.utils.errors import InputError, NnetWarning

SCRIPTS = {
    "latin": (" ", "abcdefghijklmnop", "superb", "awful"),
    "cyrillic": (" ", "абвгдежзиклмнопр", "отлично", "ужасно"),
    "chinese": ("", "的一是在不了有和人这中大为上个国", "很好", "糟糕"),
    "japanese": ("", "あいうえおかきくけこさしすせそた", "最高", "ダメ"),
}
SMALL = "layers: [{type: dense, units: 1}]\noptimizer: {learning_rate: 0.05}\ntraining: {epochs: 8}"


def make_reviews(rows=400, script="latin", seed=0):
    """Return reviews and labels, where one word of each review determines its label."""
    random, (space, letters, good, bad) = np.random.default_rng(seed), SCRIPTS[script]
    filler = [
        "".join(characters)
        for characters in np.random.default_rng(0).choice(list(letters), (60, 4))
    ]
    liked = random.random(rows) < 0.5
    texts = [
        space.join(random.permutation([*random.choice(filler, 7), good if yes else bad]))
        for yes in liked
    ]
    return {"review": texts, "liked": np.where(liked, "yes", "no")}


def prepare_data(columns, split=None, **settings):
    dataset = Dataset(target=list(columns)[-1], **settings)
    return prepare_dataset(to_table(columns), dataset, split or Split(), Preprocess(), 0)


@pytest.fixture
def run(train):
    columns = make_reviews()
    columns["review"][0] += " Wojciechowska"
    pl.DataFrame(columns).write_csv("reviews.csv")
    return train(f"dataset: {{path: reviews.csv, target: liked}}\n{SMALL}")


@pytest.mark.parametrize("script", SCRIPTS)
def test_text_model_learns_any_script(script, train):
    pl.DataFrame(make_reviews(script=script)).write_csv("reviews.csv")
    model = load(train(f"dataset: {{path: reviews.csv, target: liked}}\n{SMALL}"))
    new_rows = make_reviews(script=script, seed=1)
    assert np.mean(model.predict(new_rows) == new_rows["liked"]) > 0.95


def test_text_features_match_between_training_and_single_row():
    columns = make_reviews()
    columns["review"][:2] = None, "?"
    data = prepare_data(columns)
    np.testing.assert_array_equal(data.encoder.transform(columns, is_new=False), data.features)
    for row in (0, 1, 7):
        single = data.encoder.transform({"review": columns["review"][row : row + 1]}, is_new=False)
        np.testing.assert_array_equal(single[0], data.features[row])
    uppercase = data.encoder.transform({"review": [f" {columns['review'][7].upper()}"]})
    np.testing.assert_array_equal(uppercase[0], data.features[7])


def test_text_scores_are_cross_fitted_by_row():
    y = np.random.default_rng(5).normal(size=1000)
    data = prepare_data({"review": make_reviews(1000)["review"], "y": y}, Split(train=1))
    assert abs(data.features[:, 0] @ data.targets[:, 0] / 1000) < 0.1


def test_text_scores_are_cross_fitted_by_group():
    random = np.random.default_rng(0)
    author = np.arange(1000) // 5
    texts = [
        f"{text} by author{n}" for text, n in zip(make_reviews(1000)["review"], author, strict=True)
    ]
    columns = {"author": author, "review": texts, "y": random.normal(size=200)[author]}
    data = prepare_data(columns, Split(train=1, kind="group", column="author"))
    assert abs(data.features[:, 0] @ data.targets[:, 0] / 1000) < 0.2


def test_unknown_category_is_encoded_by_its_words():
    random = np.random.default_rng(0)
    trades = ["".join(characters) for characters in random.choice(list("abcdefgh"), (80, 6))]
    rank, trade = random.integers(2, size=1500), random.choice(trades, 1500)
    titles = [f"{['Junior', 'Senior'][r]} {t}" for r, t in zip(rank, trade, strict=True)]
    data = prepare_data({"title": titles, "pay": rank + random.normal(0, 0.3, 1500)})
    counts = np.unique(np.array(titles)[data.splits["train"]], return_counts=True)[1]
    assert data.encoder.shape.levels == [np.count_nonzero(counts >= 3) + 1]
    junior, senior = data.encoder.transform({"title": ["junior baker", "SENIOR baker"]})[:, 0]
    assert senior > junior + 1


@pytest.mark.parametrize("pattern", ["{:x}", "INV {}", "user{}@example.com", "AB-{}-XY"])
def test_text_inference_drops_id_columns(pattern):
    random = np.random.default_rng(0)
    ids = [pattern.format(number) for number in random.integers(2**40, size=300)]
    data = prepare_data({"x": random.normal(size=300), "ref": ids, "y": random.normal(size=300)})
    assert data.summaries[1].column_type == "id"


@pytest.mark.parametrize("classes", [5, 50])
def test_text_scores_separate_many_classes(classes):
    y = np.arange(1500) % classes
    texts = [f"{text} topic{n}" for text, n in zip(make_reviews(1500)["review"], y, strict=True)]
    data = prepare_data({"review": texts, "y": [f"c{n}" for n in y]}, Split(train=1))
    scores = data.features[:, : data.encoder.shape.count_columns("numbers") - 1]
    centroids = np.array([scores[y == n].mean(axis=0) for n in range(classes)])
    assert np.mean((scores @ centroids.T).argmax(axis=1) == y) > 0.9


def test_text_column_rejects_overlong_cell_with_row_number():
    columns = make_reviews()
    columns["review"][4] = "a b " * (MAX_TEXT_LENGTH // 4 + 1)
    with pytest.raises(InputError, match=r"row 5: column 'review' .* limit of 100,000"):
        prepare_data(columns)


def test_predict_warns_of_out_of_vocabulary_texts(run):
    with pytest.warns(NnetWarning, match="400 texts with only out-of-vocabulary words"):
        load(run).predict(make_reviews(script="cyrillic"))


def test_model_file_contains_no_words(run):
    assert not re.search(rb"(?i)ciechows|superb", (run / "model.safetensors").read_bytes())


def test_explain_lists_most_influential_words(run, nnet):
    words = json.loads(nnet("explain", run, "--json").stdout)["review"]["words"]
    assert (words["yes"][0], words["no"][0]) == ("superb", "awful")


def test_eval_reproduces_training_scores(run, nnet, metrics_of):
    assert json.loads(nnet("eval", run, "--json").stdout).items() < metrics_of(run).items()


def test_export_rejects_text_column_and_writes_nothing(run, nnet):
    assert "'review'" in nnet("export", run, "-o", "model.onnx", status=2).stderr
    assert not Path("model.onnx").exists()
