"""Convert a table to an EncodedDataset: parse the targets, split the rows, encode the columns."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnfs_cli.data.cells import TrainingTargets
from nnfs_cli.data.forks import require_polars_threads
from nnfs_cli.data.io.builtin import apply_builtin_defaults
from nnfs_cli.data.settings import SPLIT_NAMES, Dataset, Preprocess, Scaling, Split
from nnfs_cli.data.table import Table
from nnfs_cli.diagnostics import duplicate_rows, target_leakage, temporal_leakage
from nnfs_cli.model_selection.splitting import Splitter
from nnfs_cli.pipeline import dataset_resolution as resolution
from nnfs_cli.pipeline import row_filtering
from nnfs_cli.preprocessing.columns import TextColumn
from nnfs_cli.preprocessing.columns.base import FittedColumn
from nnfs_cli.preprocessing.columns.category import warn_non_numeric_cells
from nnfs_cli.preprocessing.columns.exposure import Exposure
from nnfs_cli.preprocessing.columns.fitting import ColumnSummary, fit_column
from nnfs_cli.preprocessing.columns.numeric import NumericColumnBase
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.preprocessing.encoder import Encoder, TableEncoder, map_items_parallel
from nnfs_cli.preprocessing.image_encoder import ImageEncoder
from nnfs_cli.preprocessing.tasks.base import TaskHints
from nnfs_cli.preprocessing.tasks.detection import infer_task, resolve_missing_labels
from nnfs_cli.utils.errors import InputError, format_count, quote_values

Splits = dict[str, np.ndarray]


def prepare_dataset(
    table: Table,
    dataset: Dataset,
    split: Split,
    preprocess: Preprocess,
    seed: int,
    *,
    pool: bool = False,
    splits: Mapping[str, ArrayLike] | None = None,
    dtype: DTypeLike = np.float32,
    hints: TaskHints | None = None,
) -> EncodedDataset:
    """Split the table, fit an encoder to the training rows, and encode every row.

    With `pool`, validation rows other than outliers join the training split. `splits` sets the
    row indices of each split, and overrides the configured split.
    """
    require_polars_threads()
    given = {} if splits is None else {n: np.asarray(splits.get(n, []), int) for n in SPLIT_NAMES}
    hints = (hints or TaskHints())._replace(is_log=preprocess.target == "log")
    dataset = resolution.resolve_column_names(table, apply_builtin_defaults(dataset))
    source = _LabeledRows(table, dataset, split, given, hints)
    rows, outlier_mask = source.select_rows(seed, pool)
    data, parsed = source.encode_rows(rows, preprocess, dtype)
    if dataset.type:
        return data

    # Duplicate detection excludes id columns, which `fit_column` infers from the training
    # rows. So only a table with duplicates is split and encoded a second time.
    source.splitter.duplicates = data.splitter.duplicates
    if source.splitter.groups_duplicates and not given:
        del data, parsed
        rows, outlier_mask = source.select_rows(seed, pool)
        data, parsed = source.encode_rows(rows, preprocess, dtype)
    if outlier_mask is not None:
        data.outlier_rows = np.flatnonzero(outlier_mask.any(axis=1))
        row_filtering.warn_of_outliers(source.usable_table, source.task, outlier_mask)

    duplicate_rows.warn_of_duplicates(data, is_drawn=not given)
    if data.encoder.supports_column_inspection:
        target_leakage.warn_of_leakage(data, parsed, source.values)
        if not given:
            temporal_leakage.warn_of_random_split(table, data)
    return data


class _LabeledRows:
    """The rows of a table that have a target and a nonzero weight, with their inferred task."""

    def __init__(
        self, table: Table, dataset: Dataset, split: Split, given: Splits, hints: TaskHints
    ) -> None:
        row_filtering.check_row_count(table, len(table))
        given_rows = np.concatenate([np.zeros(0, int), *given.values()])
        weighted_rows = row_filtering.find_weighted_rows(table, dataset, given_rows)
        weighted = _take_rows(table, weighted_rows)
        self.table, self.given_splits = table, given
        self.dataset = resolve_missing_labels(weighted, dataset)
        self.task, values, task_reason = infer_task(weighted, self.dataset, hints)
        labeled = row_filtering.find_labeled_rows(weighted, values)
        if given:
            labeled = labeled[np.isin(weighted_rows[labeled], given_rows)]
        self.rows, self.values = weighted_rows[labeled], values[labeled]
        self.usable_table = _take_rows(table, self.rows)
        self.split = resolution.resolve_split(table, split, self.task)
        self.roles = resolution.assign_column_roles(self.dataset, self.split, task_reason)
        strata = self.task.assign_strata(self.values)
        self.splitter = resolution.build_splitter(
            self.usable_table, self.dataset, self.split, strata
        )

    def select_rows(self, seed: int, pool: bool) -> tuple[Splits, np.ndarray | None]:
        """Return the splits without training target outliers, and the outlier mask or None."""
        splits, dataset = self.draw_splits(seed, pool), self.dataset
        keeps_all_rows = self.given_splits or dataset.type or dataset.keep_outliers
        if keeps_all_rows or self.task.link.outputs_probabilities:
            return splits, None
        outlier_mask = row_filtering.find_outliers(self.task, self.values, splits["train"])
        is_outlier = outlier_mask[splits["train"]].any(axis=1)
        if pool:  # every pooled row is included in the out-of-fold score
            splits["validation"] = splits["train"][is_outlier]
        splits["train"] = splits["train"][~is_outlier]
        return splits, outlier_mask

    def draw_splits(self, seed: int, pool: bool) -> Splits:
        if self.given_splits:
            given = self.given_splits.items()
            splits = {name: np.flatnonzero(np.isin(self.rows, rows)) for name, rows in given}
        else:
            # The main file's rows are split by ratio. A separate file forms one whole split.
            parts = self.table.parts or {"train": self.table}
            ends = np.searchsorted(self.rows, np.cumsum([len(part) for part in parts.values()]))
            by_file = dict(zip(parts, np.split(np.arange(len(self.rows)), ends[:-1]), strict=True))
            main = by_file.pop("train")
            row_filtering.check_row_count(parts["train"], len(main), " with a target")
            splits = self.splitter.split(main, self.split.ratios, seed) | by_file
        if pool:
            splits["train"] = np.sort(np.concatenate([splits["train"], splits["validation"]]))
            splits["validation"] = splits["validation"][:0]
        if len(splits["train"]) < 2:
            raise InputError(
                f"The training split has {format_count(len(splits['train']), 'row')}, "
                "but the minimum is 2. Add rows, or increase split.train."
            )
        return splits

    def encode_rows(
        self, splits: Splits, preprocess: Preprocess, dtype: DTypeLike
    ) -> tuple[EncodedDataset, list[np.ndarray]]:
        """Fit an encoder to the training rows. Return the dataset and its parsed columns."""
        table, values, dataset = self.usable_table, self.values, self.dataset
        train = splits["train"]
        scaling = "standard" if preprocess.target == "log" else preprocess.target
        task = self.task.fit(values, train, scaling)
        splitter = Splitter(self.splitter.strategy, self.splitter.keys)
        targets, weights = task.transform(values), _read_row_weights(table, dataset, dtype)

        row_weights = np.ones(len(train)) if weights is None else weights[train].astype(float)
        groups = splitter.assign_cross_fit_groups(train)
        train_targets = TrainingTargets(targets[train], task.class_count, row_weights, groups)
        exposure = None
        if dataset.exposure:
            exposure = Exposure.fit(dataset.get_cells(table, dataset.exposure, train), "none")
            train_targets = train_targets.to_rates(exposure.values[train])
        summaries, fitted = self._fit_columns(train, preprocess.features, train_targets)
        if exposure:
            fitted.append(exposure)
        columns, parsed = [fit.column for fit in fitted], [fit.values for fit in fitted]
        time_column = next((c for c in columns if c.name == self.split.column), None)
        if isinstance(time_column, NumericColumnBase) and time_column.value_range:
            time_column.value_range.extend_for_forecast(float(splitter.keys.max()))

        source_names = self.table.frame.columns[: self.table.effective_width]
        captions: list[list[str]] = [[] for _ in range(self.table.caption_count)]
        encoder_class = ImageEncoder if table.has_images else TableEncoder
        encoder = encoder_class(
            columns, task, source_names, dataset.missing or [], dataset.weight, captions
        )
        data = EncodedDataset(
            features=encoder.assemble_features(parsed, dtype),
            targets=targets.astype(dtype),
            weights=weights,
            splits=splits,
            source_rows=self.rows,
            encoder=encoder,
            summaries=summaries,
            dataset=resolution.resolve_dataset(self.table, dataset, task, summaries),
            split=self.split,
            fingerprint=self.table.fingerprint,
            splitter=splitter,
        )
        return _cross_fit_text(_set_fold_splitter(data, values), table), parsed

    def _fit_columns(
        self, train: np.ndarray, scaling: Scaling, train_targets: TrainingTargets
    ) -> tuple[list[ColumnSummary], list[FittedColumn]]:
        table, dataset = self.usable_table, self.dataset

        def fit_named_column(name: str) -> tuple[ColumnSummary, FittedColumn | None]:
            if name in self.roles:
                return self.roles[name], None
            cells = dataclasses.replace(
                dataset.get_cells(table, name, train), targets=train_targets
            )
            return fit_column(cells, scaling)

        results = map_items_parallel(len(table), fit_named_column, table.frame.columns)
        summaries, fitted = [summary for summary, _ in results], [fit for _, fit in results if fit]
        string_columns = (s.name for s in summaries if s.column_type in ("category", "text", "id"))
        warn_non_numeric_cells(dataset.get_cells(table, name, train) for name in string_columns)
        if not fitted:
            listing = "; ".join(
                f"{quote_values([s.name])}: {s.column_type}" for s in summaries[:10]
            )
            raise InputError(
                f"{table.name} has no usable input column ({listing}). "
                "To keep a column, set its type in dataset.columns."
            )
        return summaries, fitted


def restore_dataset(
    table: Table,
    dataset: Dataset,
    split: Split,
    encoder: Encoder,
    source_rows: np.ndarray,
    splits: Splits,
    summaries: list[ColumnSummary],
    dtype: DTypeLike,
) -> EncodedDataset:
    """Rebuild the result of `prepare_dataset` from a stored `encoder` and stored `splits`."""
    usable = _take_rows(table, source_rows)
    values = encoder.task.parse_targets(usable)
    data = EncodedDataset(
        features=encoder.transform(usable, dtype, is_new=False),
        targets=encoder.task.transform(values).astype(dtype),
        weights=_read_row_weights(usable, dataset, dtype),
        splits=splits,
        source_rows=source_rows,
        encoder=encoder,
        summaries=summaries,
        dataset=dataset,
        split=split,
        fingerprint=table.fingerprint,
        splitter=resolution.build_splitter(
            usable, dataset, split, encoder.task.assign_strata(values)
        ),
    )
    return _cross_fit_text(_set_fold_splitter(data, values), usable)


def _cross_fit_text(data: EncodedDataset, table: Table) -> EncodedDataset:
    """Re-encode the training rows' text columns out of fold, if the split is by group or time."""
    train, encoder = data.splits["train"], data.encoder
    columns = [column for column in encoder.columns if isinstance(column, TextColumn)]
    if columns and (groups := data.splitter.assign_cross_fit_groups(train)) is not None:
        _ = data.row_hashes  # cached now, so that they match the same rows in another file
        for column in columns:
            features = column.encode_out_of_fold(table.take_rows(train), encoder.missing, groups)
            data.features[train[:, None], column.feature_indices] = features
    return data


def _set_fold_splitter(data: EncodedDataset, values: np.ndarray) -> EncodedDataset:
    if data.split.kind == "column":  # the column defines only the splits, not the folds
        data.splitter = Splitter("stratified", data.encoder.task.assign_strata(values))
    if data.dataset.type is None:
        data.splitter.duplicates = duplicate_rows.find_duplicates(data)
    return data


def _take_rows(table: Table, rows: np.ndarray) -> Table:
    return table if len(rows) == len(table) else table.take_rows(rows)


def _read_row_weights(table: Table, dataset: Dataset, dtype: DTypeLike) -> np.ndarray | None:
    if not dataset.weight:
        return None
    return row_filtering.read_weights(dataset.get_cells(table, dataset.weight)).astype(dtype)
