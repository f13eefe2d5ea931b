"""Load a run's model, and predict a file of any size in chunks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from nnfs_cli.config import RawConfig, apply_overrides
from nnfs_cli.data.io.files import open_input_path, read_chunks
from nnfs_cli.data.io.header import ReadHints
from nnfs_cli.data.io.non_data_rows import find_non_data_rows
from nnfs_cli.data.settings import Dataset
from nnfs_cli.data.table import ParseOverrides, Table, hash_file
from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.preprocessing.drift import DriftCollector
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.store import RunDirectory, load
from nnfs_cli.store.run_directory import HISTORY, RECORD
from nnfs_cli.utils.components import to_dict
from nnfs_cli.utils.errors import InputError, warn

_READ_OPTIONS = "encoding", "separator", "header", "sheet", "decimal", "day_first"
FILE_KEYS = [f"dataset.{key}" for key in _READ_OPTIONS]


def load_model(
    run: Path, threshold: str | None = None, needs_background: bool = False
) -> Predictor:
    """Load the Predictor of `run`, rebuilding missing background rows or threshold curves."""
    predictor = load(run)
    has_goal = threshold is not None and threshold.strip()[:1].isalpha()
    if needs_background:
        predictor.encoder.check_column_inspection()
    lacks_background = predictor.background is None and predictor.encoder.supports_column_inspection
    if (has_goal or needs_background) and lacks_background and (run / RECORD).exists():
        from nnfs_cli.commands.saved_run import open_run  # slow: imports the training code

        try:
            predictor = open_run(RunDirectory.open(run)).predictor
        except InputError as error:
            error.add_note("The model lacks background rows, so the training data is required.")
            raise
    return predictor.with_threshold(threshold)


def predict_file(
    predictor: Predictor,
    path: Path,
    keep: Sequence[str] = (),
    interval: float | None = None,
    overrides: Sequence[str] = (),
    shap_count: int | None = None,
) -> Iterator[pl.DataFrame]:
    batch_size, drift = predictor.max_batch_rows, DriftCollector()
    keep = [*predictor.encoder.identifier_columns, *keep]

    def predict_table(table: Table) -> pl.DataFrame:
        return predictor.predict_frame(table, interval=interval, reasons=shap_count, drift=drift)

    with open_input_path(path) as file:
        for chunk in read_chunks(file, *resolve_read_options(predictor, file, overrides)):
            for start in range(0, len(chunk) or 1, batch_size):
                rows = np.arange(start, min(start + batch_size, len(chunk)))
                batch = chunk if len(rows) == len(chunk) else chunk.take_rows(rows)
                table = predictor.encoder.apply_header(batch)
                predictions = _predict_data_rows(predict_table, predictor.encoder, table)
                kept_columns = _select_kept_columns(table, keep, predictions.columns)
                yield pl.DataFrame([*kept_columns, *predictions])
    drift.emit_warnings()


def _predict_data_rows(
    predict_table: Callable[[Table], pl.DataFrame], encoder: Encoder, table: Table
) -> pl.DataFrame:
    """Predict `table`. A non-data row (totals, units) that cannot be encoded gets null outputs."""
    try:
        return predict_table(table)
    except InputError:
        invalid_rows = [i for i in find_non_data_rows(table) if not _can_encode(encoder, table, i)]
        if not invalid_rows:
            raise
    rows = np.delete(np.arange(len(table)), invalid_rows)
    predictions = predict_table(table.take_rows(rows))
    suffix = f" and {len(invalid_rows) - 1} more" if len(invalid_rows) > 1 else ""
    warn(
        "non_data_row",
        f"{table.get_location(invalid_rows[0])}{suffix}: the prediction is null, because the "
        "row appears to contain totals, units or a header, and cannot be encoded.",
    )
    indices = pl.repeat(None, len(table), dtype=pl.Int64, eager=True)
    return predictions.select(pl.all().gather(indices.scatter(rows, np.arange(len(rows)))))


def _can_encode(encoder: Encoder, table: Table, row: int) -> bool:
    try:
        encoder.transform(table.take_rows(np.array([row])), is_new=False)
    except InputError:
        return False
    return True


def resolve_read_options(
    predictor: Predictor, path: Path, overrides: Sequence[str]
) -> tuple[Dataset, ReadHints]:
    """Return the options to read `path`, detected from the file unless set by `overrides`."""
    for override in overrides:
        if "=" not in override:
            raise InputError(
                f"{override}  is not KEY=VALUE, and only one table or image is accepted. "
                "For several images, pass their directory."
            )
        if override.partition("=")[0] not in FILE_KEYS:
            raise InputError(
                f"{override}  cannot be set for a new file. Valid keys: {', '.join(FILE_KEYS)}."
            )
    encoder, trained = predictor.encoder, predictor.read_options
    options = replace(trained, header=None, separator=None, sheet=None, decimal=None)
    options = replace(options, day_first=None, target=encoder.task.columns)
    fingerprint = predictor.fingerprint
    is_training_file = fingerprint and path.is_file() and fingerprint == hash_file(path)
    if not is_training_file:
        options = replace(options, encoding=Dataset().encoding)
    if overrides:
        raw_config = RawConfig({"dataset": to_dict(replace(options, path=path))})
        options = apply_overrides(raw_config, overrides).to_config().dataset
    names = [column.name for column in encoder.columns]
    hints = ReadHints(names, encoder.captions, trained.header, trained.separator, trained.sheet)
    parse_overrides = ParseOverrides(options.decimal, options.day_first)
    pixel_scale = encoder.get_pixel_scale()
    return options, replace(hints, pixel_scale=pixel_scale, overrides=parse_overrides)


def check_output_path(path: Path, source: Path, run: Path) -> None:
    for input_path, role in ((source, "the input table"), (run / HISTORY, "part of the run")):
        if path.exists() and input_path.exists() and path.samefile(input_path):
            raise InputError(f"{path}  is {role}, which would be overwritten. Set another -o path.")


def _select_kept_columns(
    table: Table, keep: Sequence[str], output_names: list[str]
) -> Iterator[pl.Series]:
    names = dict.fromkeys(table.require_name(name, "--keep") for name in keep)
    used = {*output_names, *names}
    for name in names:
        alias = name
        while name in output_names and alias in used:
            alias = f"input_{alias}"
        used.add(alias)
        yield table.frame.get_column(name).alias(alias)
