"""Label normalization: which spelling variants map to the same level or class."""

import numpy as np
import pytest

from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.parsing.normalization import LabelVocabulary
from nnfs_cli.data.settings import Split
from nnfs_cli.utils.errors import NnetWarning


def prepare_feature(prepare_data, words, repeats=10):
    cells = words * repeats
    return prepare_data({"x": cells, "y": np.sin(np.arange(len(cells)))}, Split(train=1))


@pytest.mark.parametrize(
    ("words", "classes"),
    [
        (["Yes", "Yes", "yes", "No", "No", "no"], ["No", "Yes"]),
        (["Y", "Y", "Yes", "N", "N", "No"], ["No", "Yes"]),
        (["yes", "yes", "TRUE", "no", "no", "FALSE"], ["no", "yes"]),
        (["Y", "Yes", "N", "No", "Maybe", "Maybe"], ["Maybe", "No", "Yes"]),
    ],
)
def test_target_merges_spelling_variants_of_class(words, classes, prepare_data):
    columns = {"x": np.sin(np.arange(60)), "y": words * 10}
    with pytest.warns(NnetWarning, match="read as"):
        data = prepare_data(columns, Split(train=1))
    assert data.encoder.task.classes == classes
    np.testing.assert_array_equal(data.encoder.task.parse_targets(to_table(columns)), data.targets)


@pytest.mark.parametrize("repeats", [10, 300])
def test_category_normalizes_case_whitespace_and_unicode(repeats, prepare_data):
    towns = ["Oslo", "Oslo", "OSLO ", "São Paulo", "São Paulo", "sa\u0303o  paulo"]
    data = prepare_feature(prepare_data, towns, repeats)
    assert data.encoder.columns[0].levels == ["Oslo", "São Paulo"]
    assert data.features[:6, 0].tolist() == [1, 1, 1, 0, 0, 0]
    assert "2 other spellings merged" in data.summaries[0].reason


@pytest.mark.parametrize("words", [["T", "F", "N"], ["T", "F"] * 1000 + ["T", "N"]])
def test_category_keeps_t_f_and_n_distinct(words, prepare_data):
    assert prepare_feature(prepare_data, words, 3).encoder.columns[0].levels == ["F", "N", "T"]


def test_category_keeps_leading_zeros_distinct(prepare_data):
    assert prepare_feature(prepare_data, ["007", "07", "7"]).encoder.columns[0].levels == [
        "007",
        "07",
        "7",
    ]


def test_exact_columns_keep_their_case(prepare_data):
    columns = {"x": ["AA", "Aa", "aa"] * 10, "y": ["b", "B"] * 15}
    encoder = prepare_data(columns, Split(train=1), exact=["x", "y"]).encoder
    assert (encoder.columns[0].levels, encoder.task.output_names) == (
        ["AA", "Aa", "aa"],
        ["B", "b"],
    )


@pytest.mark.parametrize(
    "words",
    [
        ["AA", "Aa", "aa"],
        ["AAA", "Aaa", "aaa"],
        ["AABBCC", "AaBbCc", "aabbcc"],
        ["MBps", "Mbps"],
        ["T", "t"],
        ["N", "X", "Y", "n", "x", "y"],
    ],
)
def test_category_keeps_case_variants_of_symbols_distinct(words, prepare_data):
    data = prepare_feature(prepare_data, words)
    assert data.encoder.columns[0].levels == words
    np.testing.assert_array_equal(data.encoder.transform({"x": words}), np.eye(len(words)))


def test_labels_ignore_case_only_for_words_in_a_case_sensitive_column():
    labels = LabelVocabulary(["AA", "Aa", "BB", "Unknown"])
    indices = [labels.find_index(word) for word in ("aa", "bb", "Aa.", "BB.", "UNKNOWN")]
    assert indices == [None, None, 1, 2, 3]


def test_classification_keeps_letter_case_and_names_the_setting(prepare_data):
    columns = {"x": np.sin(np.arange(60)), "y": ["a", "A", "b", "B"] * 15}
    with pytest.warns(NnetWarning, match="separate classes.*dataset.exact"):
        data = prepare_data(columns, Split(train=1))
    assert data.encoder.task.classes == ["A", "B", "a", "b"]
    np.testing.assert_array_equal(data.encoder.task.parse_targets(to_table(columns)), data.targets)


def test_boolean_letters_merge_unless_the_column_is_exact(prepare_data):
    columns = {"x": ["Y", "y", "N", "n"] * 10, "y": np.sin(np.arange(40))}
    assert prepare_data(columns, Split(train=1)).summaries[0].column_type == "boolean"
    assert len(prepare_data(columns, Split(train=1), exact=["x"]).encoder.columns[0].levels) == 4
