"""Describe a run's data, network and results as sentences and tables for any output format."""

from collections.abc import Sequence

import numpy as np

from nnfs_cli.config import Config
from nnfs_cli.evaluation.result import EvaluationResult
from nnfs_cli.nn.layers.stack import summarize_layers
from nnfs_cli.preprocessing.columns.fitting import ColumnSummary
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.reports import scores
from nnfs_cli.reports.redaction import redact_column_summary
from nnfs_cli.reports.text import TextTable, format_name, truncate_name
from nnfs_cli.store.stored_warnings import StoredWarning
from nnfs_cli.utils.errors import format_count

MAX_NAMES = 8


def summarize_result(result: EvaluationResult) -> list[TextTable | str]:
    """Return the summary that `nnet train` prints last, which must fit on one screen."""
    return [
        scores.describe_main_scores(result),
        scores.describe_comparison(result),
        scores.tabulate_main_scores(result),
    ]


def describe_result(result: EvaluationResult, has_leakage: bool = False) -> list[TextTable | str]:
    blocks: list[TextTable | str] = [scores.tabulate_scores(result)]
    if result.baselines:
        blocks += [
            scores.tabulate_baselines(result),
            scores.describe_comparison(result, has_leakage),
        ]
    if blend := result.blend_weights:
        ranked = sorted(blend.items(), key=lambda pair: -pair[1])
        parts = (f"{weight:.0%} {truncate_name(name)}" for name, weight in ranked)
        blocks.append(f"The blend, by out-of-fold error: {', '.join(parts)}.")
    return blocks


def tabulate_details(result: EvaluationResult) -> list[TextTable]:
    tables = scores.tabulate_outputs(result.main_label, result.main_predictions)
    if split := scores.select_threshold_split(result):
        tables.append(scores.tabulate_thresholds(*split))
    return tables


def describe_data(data: EncodedDataset) -> list[str]:
    """Return sentences on the target, inputs and splits, one per terminal line."""
    task, inputs = data.encoder.task, data.encoder.describe_inputs()
    reason = next(summary.reason for summary in data.summaries if summary.column_type == "target")
    reason = task.name if data.dataset.type else reason
    sentences = [f"Predicting {', '.join(map(format_name, task.columns))} from {inputs}: {reason}."]
    if task.positive_class:
        sentences.append(f"The positive class is {truncate_name(task.positive_class)}.")
    if exposure := data.encoder.exposure:
        sentences.append(f"The exposure is {format_name(exposure.name)}.")
    kept = {*task.columns, *(column.name for column in data.encoder.columns)}
    kept |= set(data.encoder.identifier_columns)
    if excluded := [summary for summary in data.summaries if summary.name not in kept]:
        sentences.append(_describe_excluded_columns(excluded))
    counts = {name: len(rows) for name, rows in data.splits.items()}
    if np.isin(data.splits["validation"], data.outlier_rows).all():  # as in an ensemble
        counts["scored but not trained on"] = counts.pop("validation")
    rows = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return [*sentences, f"Rows: {rows}."]


def _describe_excluded_columns(summaries: list[ColumnSummary]) -> str:
    """List the excluded columns, truncated per column type so that ID columns are listed."""
    parts = []
    for column_type in dict.fromkeys(summary.column_type for summary in summaries):
        names = [format_name(item.name) for item in summaries if item.column_type == column_type]
        more = f" and {len(names) - MAX_NAMES:,} more" if len(names) > MAX_NAMES else ""
        parts.append(f"{', '.join(names[:MAX_NAMES])}{more} ({column_type})")
    return f"Excluded: {'; '.join(parts)}."


def describe_training(seconds: float, best_epochs: list[int | None]) -> str:
    """Return a sentence with the duration `seconds`, and the `best_epochs` of early stopping."""
    duration = f"Trained in {seconds:,.{2 if seconds < 10 else 0}f} s."
    if not (kept := sorted({epoch for epoch in best_epochs if epoch})):
        return duration
    epochs = f"epochs {kept[0]:,} to {kept[-1]:,}" if kept[1:] else f"epoch {kept[0]:,}"
    return f"{duration} Early stopping kept the weights from {epochs}."


def describe_network(
    config: Config,
    encoder: Encoder,
    folds: Sequence[tuple[np.ndarray, np.ndarray]],
    preset: str | None,
) -> str:
    layers = summarize_layers(config.layers or [], encoder.shape)
    size = format_count(sum(layer.parameters for layer in layers), "parameter")
    networks = f"{len(folds)} networks, one per fold," if config.ensemble else "A network"
    count = sum(len(validation) > 0 for _, validation in folds)
    if 0 < count < len(folds):
        networks = f"{count} networks on all rows, and {count} for expanding-window validation,"
    others = config.base_learner_count - 1
    blended = f", blended with {format_count(others, 'other base learner')}" if others else ""
    source = f", from the {preset} preset" if preset else ""
    return f"{networks} of {size}{blended}{source}."


def tabulate_columns(summaries: list[ColumnSummary]) -> TextTable:
    rows = [[s.name, s.display_type, redact_column_summary(s.reason)] for s in summaries]
    return TextTable("Columns", ["name", "type", "reason"], rows, text_columns=3)


def tabulate_layers(config: Config, encoder: Encoder) -> TextTable:
    rows = [["", "input", f"{encoder.shape.size:,}", ""]]
    for index, layer in enumerate(summarize_layers(config.layers or [], encoder.shape)):
        rows.append([str(index), layer.name, f"{layer.outputs:,}", f"{layer.parameters:,}"])
    return TextTable("Layers", ["", "type", "outputs", "parameters"], rows, text_columns=2)


def label_warnings(warnings: Sequence[StoredWarning]) -> list[tuple[str, str]]:
    """Return (label, message) pairs. Leakage, which can invalidate every score, is first."""
    ordered = sorted(warnings, key=lambda warning: not warning.is_leakage)
    return [(item.code.replace("_", " ").capitalize(), item.message) for item in ordered]


def has_leakage(warnings: Sequence[StoredWarning]) -> bool:
    return any(warning.is_leakage for warning in warnings)
