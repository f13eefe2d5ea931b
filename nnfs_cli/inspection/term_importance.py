"""Rank the words of a text column, read from the table because a model stores no words."""

from typing import NamedTuple

import numpy as np

from nnfs_cli.data.parsing.normalization import to_text
from nnfs_cli.data.sampling import subsample_by_stride
from nnfs_cli.data.table import Table
from nnfs_cli.preprocessing.columns.text import MAX_SCORES, TextColumn
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.preprocessing.text.terms import normalize_texts, tokenize_texts

MAX_ROWS, MIN_DOCUMENT_COUNT, MAX_WORDS = 20_000, 3, 8


class TermImportance(NamedTuple):
    column: TextColumn
    words_by_output: dict[str, list[str]]  # ranked, by class or by target and direction

    @property
    def top_words(self) -> list[str]:
        """Up to MAX_WORDS words, divided evenly among the outputs."""
        count = max(MAX_WORDS // len(self.words_by_output), 1)
        top = [word for words in self.words_by_output.values() for word in words[:count]]
        return top[:MAX_WORDS]


def rank_terms(column: TextColumn, task: Task, table: Table, rows: np.ndarray) -> TermImportance:
    """Rank words by linear score x IDF x the square root of their document frequency."""
    name = str(table.find_column_name(column.name))
    cells = table.frame.get_column(name).gather(subsample_by_stride(rows, MAX_ROWS))
    documents = tokenize_texts(normalize_texts(to_text(cells)).unique()).list.unique()
    frequencies = documents.explode().drop_nulls().alias("word").value_counts().sort("word")
    frequencies = frequencies.filter(frequencies["count"] >= MIN_DOCUMENT_COUNT)
    words, coefficients = frequencies["word"], column.coefficients.mean(axis=0)
    scores = np.concatenate([x @ coefficients for x in column.vectorizer.transform_blocks(words)])
    counts = frequencies["count"].to_numpy()[:, None]
    importances = scores * np.sqrt(counts) * np.log((len(documents) + 1) / counts)

    if task.class_count == 2:
        by_output = dict(zip(task.output_names, np.outer([-1, 1], importances[:, 0]), strict=True))
    elif task.class_count > MAX_SCORES:  # the scores do not correspond to single classes
        by_output = {"any class": np.linalg.norm(importances, axis=1)}
    elif task.class_count:
        by_output = dict(zip(task.output_names, importances.T, strict=True))
    else:
        by_output = {
            f"{direction} {name}": sign * importance
            for name, importance in zip(task.output_names, importances.T, strict=False)
            for direction, sign in (("higher", 1), ("lower", -1))
        }
    words_by_output = {
        output: [words[int(i)] for i in np.argsort(-importance)[:MAX_WORDS] if importance[i] > 0]
        for output, importance in by_output.items()
    }
    return TermImportance(column, words_by_output)
