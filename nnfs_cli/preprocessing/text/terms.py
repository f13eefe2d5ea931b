"""TF-IDF over hashed terms: words, word bigrams, and character n-grams within words."""

import dataclasses
import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from nnfs_cli.data.parsing.normalization import find_positions
from nnfs_cli.preprocessing.lookup import find_indices
from nnfs_cli.utils.disclosure import MIN_ROW_COUNT

Sparse = Any  # a SciPy csr_array; only tables with text import SciPy

# In scripts without spaces between words, each character is a token.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[\w&&[^{UNSPACED_SCRIPTS}]]+(?:['\u2019]\w+)?|[{UNSPACED_SCRIPTS}\p{{S}}!?%]"
NGRAM_LENGTHS, MAX_WORD_LENGTH = (3, 4, 5), 30
BLOCK_BYTES = 4_000_000


def normalize_texts(cells: pl.Series) -> pl.Series:
    return cells.fill_null("").str.normalize("NFKC").str.to_lowercase().str.strip_chars()


def tokenize_texts(texts: pl.Series) -> pl.Series:
    return texts.str.extract_all(_WORD)


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """Return CRC-32 hashes, which are stable across versions, unlike Python's or Polars'."""
    return np.fromiter(map(zlib.crc32, map(str.encode, texts)), np.uint32)


@dataclasses.dataclass
class TfidfVectorizer:
    term_hashes: np.ndarray  # sorted hashes
    idf: np.ndarray  # the inverse document frequency of each term
    has_char_ngrams: bool

    @classmethod
    def fit(
        cls, texts: pl.Series, has_char_ngrams: bool, max_terms: int
    ) -> tuple["TfidfVectorizer", Sparse]:
        """Return a vectorizer of the top `max_terms` terms of distinct `texts`, and its matrix."""
        from scipy import sparse

        blocks = list(_count_terms(texts, has_char_ngrams))
        hashes, counts = np.unique(np.concatenate([b[0] for b in blocks]), return_counts=True)
        kept = np.flatnonzero(counts >= MIN_ROW_COUNT)
        kept = np.sort(kept[np.argsort(-counts[kept], kind="stable")[:max_terms]])
        idf = 1 + np.log((1 + len(texts)) / (1 + counts[kept]))
        terms = cls(hashes[kept], idf.astype(np.float32), has_char_ngrams)
        del hashes, counts
        matrices = [terms._compute_tfidf(*blocks.pop(0)) for _ in range(len(blocks))]
        return terms, sparse.vstack(matrices)

    def transform_blocks(self, texts: pl.Series) -> Iterator[Sparse]:
        """Yield blocks of the TF-IDF matrix, with an L2-normalized row for each text."""
        return (self._compute_tfidf(*block) for block in _count_terms(texts, self.has_char_ngrams))

    def _compute_tfidf(
        self, terms: np.ndarray, counts: np.ndarray, row_offsets: np.ndarray
    ) -> Sparse:
        from scipy import sparse

        columns = find_indices(self.term_hashes, terms).astype(np.int32)
        kept = np.flatnonzero(columns >= 0)
        columns, row_offsets = columns[kept], np.searchsorted(kept, row_offsets).astype(np.int32)
        values = (1 + np.log(counts[kept], dtype=np.float32)) * self.idf[columns]
        rows = np.repeat(np.arange(len(row_offsets) - 1), np.diff(row_offsets))
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        shape = len(row_offsets) - 1, len(self.term_hashes)
        return sparse.csr_array((values, columns, row_offsets), shape)


def _count_terms(texts: pl.Series, has_char_ngrams: bool) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield each block in CSR form: term hashes, term counts and row offsets."""
    expansion = 4 if has_char_ngrams else 1
    sizes = np.cumsum(texts.str.len_bytes().to_numpy(), dtype=np.int64) * expansion
    starts = np.flatnonzero(np.diff(sizes // BLOCK_BYTES)) + 1
    for start, stop in itertools.pairwise([0, *starts, len(texts)]):
        rows, terms = _extract_terms(texts[start:stop], has_char_ngrams)
        # A key stores the row index in its high bits, and the term hash in its low bits.
        keys, counts = np.unique(rows.astype(np.uint64) << 32 | terms, return_counts=True)
        row_offsets = np.searchsorted(keys >> 32, np.arange(stop - start + 1))
        yield keys.astype(np.uint32), counts.clip(max=255).astype(np.uint8), row_offsets


def _extract_terms(texts: pl.Series, has_char_ngrams: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the row index and the hash of every term occurrence."""
    lists = tokenize_texts(texts)
    words = lists.explode().drop_nulls()
    distinct = words.unique()
    word_indices = find_positions(words, distinct)
    rows = np.repeat(np.arange(len(texts), dtype=np.int32), lists.list.len().to_numpy())
    unigrams, is_same_row = hash_texts(distinct)[word_indices], rows[1:] == rows[:-1]
    bigrams = unigrams[:-1] * np.uint32(0x9E3779B1) + unigrams[1:]
    parts = [(rows, unigrams), (rows[1:][is_same_row], bigrams[is_same_row])]
    if has_char_ngrams:
        ngrams = [_extract_char_ngrams(word) for word in distinct]
        sizes = np.array(list(map(len, ngrams)), np.int64)
        repeats = sizes[word_indices]
        offsets = np.repeat(np.cumsum(sizes)[word_indices] - np.cumsum(repeats), repeats)
        ngram_hashes = ~hash_texts(itertools.chain.from_iterable(ngrams))  # unlike word hashes
        parts.append((np.repeat(rows, repeats), ngram_hashes[offsets + np.arange(len(offsets))]))
    return np.concatenate([rows for rows, _ in parts]), np.concatenate([t for _, t in parts])


def _extract_char_ngrams(word: str) -> list[str]:
    padded = f" {word[:MAX_WORD_LENGTH]} "
    return [padded[i : i + n] for n in NGRAM_LENGTHS for i in range(len(padded) - n + 1)]
