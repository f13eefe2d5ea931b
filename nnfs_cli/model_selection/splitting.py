"""Splits and folds, as sorted row indices."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnfs_cli.data.settings import SPLIT_NAMES
from nnfs_cli.utils.errors import InputError

TIME_GROUP_COUNT = 20  # rows that are close in time are correlated, so they share a group


class Fold(NamedTuple):
    """The row indices of one member."""

    train: np.ndarray
    validation: np.ndarray


@dataclass
class Splitter:
    strategy: str
    keys: np.ndarray
    """Per row: its stratum, group, time or split index, depending on `strategy`."""
    duplicates: np.ndarray | None = None
    """Per row: a key shared by its duplicates, which random splits and folds keep together."""

    @property
    def cluster_keys(self) -> np.ndarray | None:
        """Each row's group key under a group split, and otherwise its duplicate-set key."""
        return self.keys if self.strategy == "group" else self.duplicates

    @property
    def groups_duplicates(self) -> bool:
        return self.duplicates is not None and self.strategy in ("stratified", "random")

    def assign_groups(self, rows: np.ndarray, group_count: int) -> np.ndarray:
        """Return a group index for each of `rows`, ascending with its key.

        Groups have nearly equal row counts, and equal keys share a group. No group is empty, so
        there are fewer than `group_count` if there are fewer distinct keys.
        """
        distinct, ranks = np.unique(self.keys[rows], return_inverse=True)
        group_count = min(group_count, len(distinct))
        return _partition_ranks(ranks, len(rows) * np.arange(1, group_count) / group_count)

    def assign_cross_fit_groups(self, rows: np.ndarray) -> np.ndarray | None:
        """Return a group index for each of `rows`, or None unless splitting by group or time."""
        if self.strategy == "time":
            return self.assign_groups(rows, TIME_GROUP_COUNT)
        is_grouped = self.strategy == "group"
        return np.unique(self.keys[rows], return_inverse=True)[1] if is_grouped else None

    def split(self, rows: np.ndarray, ratios: dict[str, float], seed: int) -> dict[str, np.ndarray]:
        if self.groups_duplicates:
            drawn = replace(self, duplicates=None).split(self.drop_duplicates(rows), ratios, seed)
            return {name: self._add_duplicates(part, rows) for name, part in drawn.items()}
        keys = self.keys[rows]
        if self.strategy == "column":
            return {name: rows[keys == index] for index, name in enumerate(SPLIT_NAMES)}
        random = np.random.default_rng(seed)
        fractions = ratios["validation"], ratios["test"]
        held_out = [max(1, round(f * len(rows))) if f else 0 for f in fractions]
        if self.strategy in ("group", "time"):
            parts = _split_between_keys(self._rank_keys(keys, random), held_out, self.strategy)
        else:
            parts = _split_within_strata(keys, held_out, random)
        return {name: rows[parts == index] for index, name in enumerate(SPLIT_NAMES)}

    def count_max_folds(self, rows: np.ndarray) -> int:
        if self.strategy not in ("group", "time"):
            return len(self.drop_duplicates(rows))
        return len(np.unique(self.keys[rows])) - (self.strategy == "time")

    def draw_folds(self, rows: np.ndarray, k: int, seed: int, setting: str = "k") -> list[Fold]:
        """Partition `rows` into `k` folds. Folds by time use an expanding window."""
        keys, random = self.keys[rows], np.random.default_rng(seed)
        if not 2 <= k <= self.count_max_folds(rows):
            unit_name = {"group": "groups", "time": "distinct times"}.get(self.strategy, "rows")
            raise InputError(
                f"{setting} is {k}, but must be at least 2 and at most "
                f"{self.count_max_folds(rows):,}, the maximum for the number of {unit_name}."
            )
        if self.groups_duplicates:
            drawn = replace(self, duplicates=None).draw_folds(self.drop_duplicates(rows), k, seed)
            return [Fold(*(self._add_duplicates(part, rows) for part in fold)) for fold in drawn]
        if self.strategy == "time":
            fold = self.assign_groups(rows, k + 1) - 1
            return [Fold(rows[fold < index], rows[fold == index]) for index in range(k)]
        if self.strategy == "group":
            shuffled = Splitter(self.strategy, self._rank_keys(keys, random))
            fold = shuffled.assign_groups(np.arange(len(rows)), k)
        else:
            fold = np.empty(len(rows), np.int64)
            fold[_shuffle_within_strata(keys, random)] = np.arange(len(rows)) % k
        return [Fold(rows[fold != index], rows[fold == index]) for index in range(k)]

    def drop_duplicates(self, rows: np.ndarray) -> np.ndarray:
        """Return the first of each set of duplicates among `rows`."""
        if self.duplicates is None:
            return rows
        return rows[np.unique(self.duplicates[rows], return_index=True)[1]]

    def _add_duplicates(self, selected: np.ndarray, rows: np.ndarray) -> np.ndarray:
        keys = np.asarray(self.duplicates)
        return rows[np.isin(keys[rows], keys[selected])]

    def _rank_keys(self, keys: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return each row's rank among the distinct `keys`: times ascending, groups shuffled."""
        distinct, ranks = np.unique(keys, return_inverse=True)
        return ranks if self.strategy == "time" else random.permutation(len(distinct))[ranks]


def _shuffle_within_strata(strata: np.ndarray, random: np.random.Generator) -> np.ndarray:
    shuffled = random.permutation(len(strata))
    return shuffled[np.argsort(strata[shuffled], kind="stable")]


def _split_within_strata(
    strata: np.ndarray, held_out: list[int], random: np.random.Generator
) -> np.ndarray:
    """Return each row's split index, 0 to 2. Every stratum keeps at least one training row."""
    sizes = np.bincount(strata)
    available = np.maximum(sizes - 1, 0)
    quotas = []
    for count in held_out:
        quota = np.minimum(sizes * count // len(strata), available)
        # Largest remainder method, with random tie-breaking.
        remainders = sizes * count / len(strata) - quota + random.random(len(sizes)) * 1e-9
        eligible = np.flatnonzero(quota < available)
        quota[eligible[np.argsort(-remainders[eligible])][: count - quota.sum()]] += 1
        available = available - quota
        quotas.append(quota)
    counts = np.column_stack([sizes - sum(quotas), *quotas]).ravel()
    parts = np.empty(len(strata), np.int8)
    order = _shuffle_within_strata(strata, random)
    parts[order] = np.repeat(np.tile([0, 1, 2], len(sizes)), counts)
    return parts


def _split_between_keys(ranks: np.ndarray, held_out: list[int], strategy: str) -> np.ndarray:
    """Return each row's split index. The highest `ranks` fill the `held_out` row counts."""
    sizes = np.array([len(ranks) - sum(held_out), *held_out])
    used = np.flatnonzero([True, *held_out])
    if ranks.max() + 1 < len(used):
        raise InputError(
            f"split.kind={strategy} with {len(used)} splits requires at least {len(used)} distinct "
            f"values in split.column, got {ranks.max() + 1}."
        )
    return used[_partition_ranks(ranks, np.cumsum(sizes[used])[:-1])]


def _partition_ranks(ranks: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return each row's partition index, cutting `ranks` into non-empty ranges as close as possible
    to the cumulative row counts `ends`."""
    totals = np.cumsum(np.bincount(ranks))
    cuts = [-1]
    for remaining, end in zip(range(len(ends), 0, -1), ends, strict=True):
        start = max(int(np.searchsorted(totals, end)) - 1, 0)
        nearest = start + int(np.abs(totals[start : start + 2] - end).argmin())
        cuts.append(min(max(nearest, cuts[-1] + 1), len(totals) - 1 - remaining))
    return np.searchsorted(cuts[1:], ranks)
