"""Fold and trial jobs: train one config on a loaded table, and score one split.

A job always uses one thread, since the thread count affects floating-point rounding.
"""

import hashlib
import threading
import time
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnfs_cli.commands.saved_run import get_evaluation_inputs
from nnfs_cli.config import Config, RawConfig
from nnfs_cli.data.io.builtin import apply_builtin_defaults
from nnfs_cli.data.io.files import load_dataset
from nnfs_cli.data.settings import Dataset
from nnfs_cli.data.table import FILE, IMAGE, Table
from nnfs_cli.evaluation.scoring import score_split
from nnfs_cli.metrics.labeled_predictions import LabeledPredictions
from nnfs_cli.metrics.scores import Scores
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import (
    Plan,
    make_plan,
    plan_network,
    prepare_data,
    resolve_data_settings,
)
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset

MAX_CACHE_BYTES = 2**30  # of cached features, excluding the newest entry


class DataSource:
    """A loaded table and a cache of its encoded datasets, shared by the jobs of a process."""

    def __init__(self, table: Table, dataset: Dataset, split_column: str | None) -> None:
        self.table, self.dataset, self.split_column = table, dataset, split_column
        _ = table.fingerprint  # cached now, in case the file changes
        self.cancel_event = threading.Event()  # set to cancel running jobs
        self._cache: dict[str, EncodedDataset] = {}
        self._lock = threading.Lock()

    @classmethod
    def from_config(cls, config: Config) -> "DataSource":
        table = load_dataset(config.dataset, config.split, config.seed)
        return cls(table, config.dataset, config.split.column)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the table without its dropped columns, which workers must not receive."""
        table, dataset = self.table, apply_builtin_defaults(self.dataset)
        required = [*dataset.targets, dataset.weight, dataset.exposure, self.split_column]
        required += [FILE, IMAGE] if table.has_images else []
        dropped = {table.find_column_name(name) for name in dataset.drop}
        dropped -= {table.find_column_name(name) for name in required if name}
        payload = table.to_portable(set(filter(None, dropped)))
        payload.fingerprint = table.fingerprint
        return DataSource, (payload, Dataset(), None)

    def make_plan(self, raw_config: RawConfig) -> Plan:
        """Return a Plan for `raw_config`, caching its dataset by `get_preparation_key`."""
        with self._lock:
            data_config = resolve_data_settings(raw_config, self.table.has_images)
            key = _format_preparation_key(data_config)
            if key not in self._cache:
                while sum(data.features.nbytes for data in self._cache.values()) > MAX_CACHE_BYTES:
                    del self._cache[next(iter(self._cache))]
                self._cache[key] = prepare_data(data_config, self.table)
            return plan_network(raw_config, data_config, self._cache[key], self.table.name)


def get_preparation_key(raw_config: RawConfig) -> str:
    """Return a cache key that is equal for configs that split and encode a table identically."""
    return _format_preparation_key(resolve_data_settings(raw_config))


def _format_preparation_key(config: Config) -> str:
    settings = config.dataset, config.split, config.preprocess, config.seed, config.task_hints
    infers_link = not (config.layers or config.loss)
    return repr((*settings, infers_link, config.ensemble is None, config.training.precision))


class TrialResult(NamedTuple):
    scores: Scores
    rows_digest: str  # of the scored rows
    seconds: float


def run_trial(source: DataSource, raw_config: RawConfig, is_weighted: bool = True) -> TrialResult:
    """Train `raw_config` and score its validation rows. Test rows are never scored."""
    start = time.perf_counter()
    plan = source.make_plan(raw_config)
    predictions = _train_and_score(source, plan, "validation")
    if not is_weighted:
        predictions = replace(predictions, weights=np.ones_like(predictions.weights))
    rows = hash_rows(source.table.fingerprint, [fold.validation for fold in plan.folds])
    return TrialResult(predictions.get_metrics(), rows, time.perf_counter() - start)


def run_fold(
    source: DataSource, raw_config: RawConfig, splits: dict[str, np.ndarray]
) -> LabeledPredictions:
    """Train on `splits` and predict `splits["test"]`, which training never reads."""
    return _train_and_score(source, make_plan(raw_config, source.table, splits), "test")


def hash_rows(fingerprint: str, row_indices: list[np.ndarray]) -> str:
    rows = np.sort(np.concatenate(row_indices)).astype("<i8")
    return hashlib.sha256(fingerprint.encode() + rows.tobytes()).hexdigest()[:16]


def _train_and_score(source: DataSource, plan: Plan, split: str) -> LabeledPredictions:
    fit = Fit(plan, threads=1)
    for _ in fit.iter_slices():
        if source.cancel_event.is_set():
            raise CancelledError
    return score_split(get_evaluation_inputs(plan), fit.build_predictor().ensemble, split)
