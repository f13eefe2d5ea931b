"""Normalize column names and labels, so that equivalent spellings match."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from nnfs_cli.data.forks import require_polars_threads

TRUE_WORDS = ("true", "yes", "t", "y")
FALSE_WORDS = ("false", "no", "f", "n")
BOOLEAN_VALUES = dict.fromkeys((*TRUE_WORDS, "1"), 1.0) | dict.fromkeys((*FALSE_WORDS, "0"), 0.0)
_ABBREVIATIONS = {"y": "yes", "n": "no", "t": "true", "f": "false"}
_MIN_DISTINCT_LETTERS = 3  # a shorter label may be a symbol, such as a genotype or unit
_BOOLEAN_WORD_SETS = {"yes", "y", "no", "n"}, {"true", "t", "false", "f"}

# Missing-value markers in number and date columns. In a category they are ordinary values.
MISSING_PATTERN = (
    r"(?i)^(|\?+|-+|\.+|[\u2013\u2014\u2212]|n/?a|n\.a\.?|<na>|nat|null|none|nil|missing|\\N"
    r"|[-+]?(nan|inf|infinity|∞)|#[a-z/0]+[!?]|#n/a|#+)$"
)
PADDED_PATTERN = r"^0[0-9]+$"  # a code such as 007, whose leading zeros are significant
is_missing_marker = re.compile(MISSING_PATTERN).match
# Dictionary-encoded text, in a quarter of the memory. It does not affect type inference.
COMPACT_TEXT = pl.Categorical(pl.Categories("compact text"))
# Lists and objects from JSON or Python, serialized as text.
NESTED_TEXT = pl.Categorical(pl.Categories("nested text"))


def clean_text(text: str) -> str:
    """Apply Unicode NFC, replace no-break spaces, and strip whitespace and NUL characters."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip().strip("\0")


def _normalize_label(text: str) -> str:
    """Normalize whitespace and Unicode form, and remove a trailing period."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).removesuffix(".") or text


def fold_text(text: str) -> str:
    """Apply `_normalize_label` and case folding."""
    return _normalize_label(text).casefold()


def is_case_insensitive(label: str) -> bool:
    """Return True if `label` is a lower, upper or title case word, unlike `Aa` or `MBps`."""
    words = re.findall(r"[^\W\d_]+", _normalize_label(label))
    letters = "".join(words).casefold()
    is_word = len(set(letters)) >= _MIN_DISTINCT_LETTERS or letters == "no"
    return is_word and all(word in (word.lower(), word.upper(), word.title()) for word in words)


def find_case_variants(labels: Iterable[str]) -> list[list[str]]:
    """Return each group of `labels` that share a `fold_text` key, but differ in case."""
    groups: dict[str, list[str]] = {}
    for label in labels:
        groups.setdefault(fold_text(label), []).append(label)
    shared = (group for group in groups.values() if len(group) > 1)
    return [group for group in shared if len(set(map(_normalize_label, group))) > 1]


def to_match_key(text: str) -> str:
    """Apply `fold_text`, and map 1, 01 and 1.0 to one key, since spreadsheets interchange them."""
    key = fold_text(text)
    integer = re.fullmatch(r"(-?)([0-9]+)(?:\.0*)?", key)
    return integer[1] + (integer[2].lstrip("0") or "0") if integer else key


def is_boolean_set(words: Iterable[str]) -> bool:
    """Return True if all `words` are booleans of one convention, which {T, F, N} are not."""
    spellings = {word for word in words if word}
    keys = set(map(fold_text, spellings))
    if len(keys) == 1 and keys <= _ABBREVIATIONS.keys() and find_case_variants(spellings):
        return False  # T and t alone are two symbols
    used = [keys & pair for pair in _BOOLEAN_WORD_SETS if keys & pair]
    has_lone_letter = len(used) > 1 and any(len("".join(words_used)) == 1 for words_used in used)
    return bool(keys) and keys == set().union(*used) and not has_lone_letter


def find_canonical_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each word in `counts` to its most frequent equivalent spelling, preferring Yes to Y."""
    keys = {word: re.sub(r"^(-?[0-9]+)\.0$", r"\1", fold_text(word)) for word in counts}
    if is_boolean_set(counts):
        groups: dict[str, object] = {word: BOOLEAN_VALUES.get(key) for word, key in keys.items()}
    else:
        present = set(keys.values())
        expansions = {key: word for key, word in _ABBREVIATIONS.items() if word in present}
        groups = {word: expansions.get(key, key) for word, key in keys.items()}
        for group in find_case_variants(word for word in counts if groups[word] == keys[word]):
            if not all(map(is_case_insensitive, group)):
                groups |= {word: _normalize_label(word) for word in group}
    ranked = sorted(
        counts, key=lambda w: (keys[w] in _ABBREVIATIONS, w.endswith(".0"), -counts[w], w)
    )
    canonical = {groups[word]: word for word in reversed(ranked)}
    return {word: canonical[groups[word]] for word in counts}


class Vocabulary:
    """Maps a word to its index: by exact match, or else by a unique `to_match_key` match."""

    def __init__(self, words: Sequence[str]) -> None:
        self._exact = {word: index for index, word in enumerate(words)}
        self._by_key: dict[str, int | None] = {}
        for index, key in enumerate(map(to_match_key, words)):
            self._by_key[key] = None if key in self._by_key else index

    def find_index(self, word: str) -> int | None:
        index = self._exact.get(clean_text(word))
        return self._by_key.get(to_match_key(word)) if index is None else index


class LabelVocabulary(Vocabulary):
    """The labels of a category or a target. Abbreviations match, so Y maps to Yes.

    If two labels differ only in case, every symbol lookup is case-sensitive.
    """

    def __init__(self, words: Sequence[str]) -> None:
        super().__init__(words)
        known = dict(self._by_key)
        for letter, word in _ABBREVIATIONS.items():
            self._by_key.setdefault(letter, known.get(word))
        if is_boolean_set(words) and len(keys := known.keys() - {""}) == 2:
            by_value = {BOOLEAN_VALUES[key]: known[key] for key in keys}
            if len(by_value) == 2:
                self._by_key |= {word: by_value[value] for word, value in BOOLEAN_VALUES.items()}
        self._words, self._cased = words, {}
        if None in known.values() and find_case_variants(words):
            self._cased = {_normalize_label(word): index for index, word in enumerate(words)}

    def find_index(self, word: str) -> int | None:
        index = super().find_index(word)
        if not self._cased or clean_text(word) in self._exact:
            return index
        if index is None:
            return self._cased.get(_normalize_label(word))
        variants = find_case_variants([word, self._words[index]])
        return index if not variants or all(map(is_case_insensitive, variants[0])) else None


def is_text(cells: pl.Series) -> bool:
    return cells.dtype in (pl.String, COMPACT_TEXT)


def to_text(cells: pl.Series) -> pl.Series:
    """Cast `cells` to text. 3.0 becomes "3", as pandas casts integers with NaN to floats."""
    if cells.dtype == pl.Duration:
        cells = cells.dt.total_microseconds() / 1e6
    if cells.dtype.is_float():
        return cells.set(~cells.is_finite(), None).cast(pl.String).str.strip_suffix(".0")
    return cells if cells.dtype == pl.String else cells.cast(pl.String)


def format_cell(value: object) -> str:
    """Format one value as `to_text` does."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def factorize_cells(cells: pl.Series, missing: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return the distinct cleaned `cells` ("" if missing), and each row's index into that list."""
    if len(cells) <= 1000:  # faster than the overhead of several Polars calls
        seen: dict[str | None, int] = {}
        indices = [seen.setdefault(cell, len(seen)) for cell in to_text(cells).to_list()]
        spellings, codes = list(seen), np.array(indices, np.int32)
    else:
        require_polars_threads()
        strings = to_text(cells)
        unique = strings.unique().sort(nulls_last=True)
        spellings, codes = unique.to_list(), find_positions(strings, unique.drop_nulls())
    texts = (clean_text(text or "") for text in spellings)
    distinct: dict[str, int] = {}
    merged = [distinct.setdefault("" if text in missing else text, len(distinct)) for text in texts]
    return list(distinct), np.array(merged, np.int32)[codes]


def find_positions(texts: pl.Series, distinct: pl.Series) -> np.ndarray:
    """Return each text's index in `distinct`, or `len(distinct)` if it is absent or null."""
    positions = texts.cast(pl.Enum(distinct), strict=False).to_physical().cast(pl.Int32)
    return positions.fill_null(len(distinct)).to_numpy()


def normalize_distinct_texts(
    texts: pl.Series, missing: Sequence[str]
) -> tuple[pl.Series, pl.Series]:
    """Return the distinct `texts` and their stripped NFKC forms, with null for missing values."""
    require_polars_threads()
    distinct = texts.drop_nulls().unique()
    clean = distinct.str.normalize("NFKC").str.strip_chars()
    is_missing = clean.str.contains(MISSING_PATTERN) | clean.is_in(list(missing))
    return distinct, clean.set(is_missing, None)
