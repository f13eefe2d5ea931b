"""Tables of metrics and decision thresholds, and the description of the baseline comparison."""

from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import ArrayLike

from nnfs_cli.evaluation.result import EvaluationResult
from nnfs_cli.metrics.labeled_predictions import (
    ClassPredictions,
    LabeledPredictions,
    MultilabelPredictions,
    RegressionPredictions,
)
from nnfs_cli.metrics.scores import Scores, compute_effective_size, compute_wilson_interval
from nnfs_cli.metrics.thresholds import ThresholdCurve
from nnfs_cli.preprocessing.tasks import METRICS
from nnfs_cli.reports.text import TextTable, format_number, format_percent, truncate_name
from nnfs_cli.utils.errors import format_count

MAX_MATRIX_CLASSES = 12  # a larger matrix is shown as its most frequent errors
MAX_CONFUSED_PAIRS = 10
_COMPARISON_PHRASES = {"worse": "loses to", "unclear": "is not clearly better than"}
_LEAKAGE_CAVEAT = (
    "Leakage is suspected, so these scores may not hold on new data. "
    "Resolve the leakage warning before you rely on them."
)

METRIC_NAMES = {
    "rows": "rows",
    **{name: metric.label for name, metric in METRICS.items()},
    **{name: name for name in ("threshold", "precision", "recall")},
    "total_ratio": "predicted / actual total",
    "loss": "loss as trained",
}
POSITIVE_FRACTIONS = (0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


def format_metric(name: str, value: float | None) -> str:
    if name == "rows":
        return f"{value:,}"
    if name == "threshold" and value:
        return format_threshold(value)
    if name == "r2" and value:  # a constant baseline's R² is 0, up to rounding error
        value = round(value, 4)
    is_rate = name in ("accuracy", "precision", "recall")
    return format_percent(value) if is_rate else format_number(value)


def format_scores(scores: Scores, metrics: list[str]) -> str:
    return ", ".join(f"{METRIC_NAMES[m]} {format_metric(m, scores.get(m))}" for m in metrics)


def describe_main_scores(result: EvaluationResult) -> str:
    """Return a sentence with the key metrics on the main split."""
    predictions, scores = result.main_predictions, result.scores[result.main_split]
    if "precision" in scores:
        text = format_scores(scores, ["threshold", "precision", "recall"])
    elif "deviance" in scores:
        text = format_scores(scores, ["deviance", "total_ratio"])
    elif "rmse" in scores:
        text = format_scores(scores, ["rmse", "r2"])
    else:
        text = format_scores(scores, ["accuracy"])
        if isinstance(predictions, ClassPredictions):
            text += f" (95% interval {_format_accuracy_interval(predictions, scores)})"
            if len(predictions.output_names) == 2:  # class imbalance inflates accuracy
                text += f", {format_scores(scores, ['roc_auc'])}"
    return f"On {format_count(len(predictions.targets), f'{result.main_label} row')}: {text}."


def tabulate_main_scores(result: EvaluationResult) -> TextTable:
    """Tabulate the model and baselines on the main split, then the model on the other splits."""
    *others, main_split = result.scores
    entries = [(name, main_split, scores) for name, scores in _get_scores_by_model(result).items()]
    entries += [("this model", split, result.scores[split]) for split in reversed(others)]
    names, splits, scores = zip(*entries, strict=True)
    columns = {"": names, "rows": map(result.format_split, splits)}
    return TextTable.from_columns("Scores", {**columns, **_format_main_columns(result, scores)}, 2)


def _format_main_columns(
    result: EvaluationResult, entries: Collection[Scores]
) -> dict[str, list[str]]:
    scores = result.scores[result.main_split]
    if "deviance" in scores:
        names = ["deviance", "total_ratio", "rmse"]
    elif "rmse" in scores:
        names = ["rmse", "mae", "r2"]
    else:
        names = ["accuracy", "log_loss", "f1", "roc_auc", "pr_auc"]
    return {METRIC_NAMES[n]: [format_metric(n, entry[n]) for entry in entries] for n in names}


def tabulate_scores(result: EvaluationResult) -> TextTable:
    """Tabulate every metric, with one column per split."""
    predictions, entries = (result.main_predictions, list(result.scores.values()))
    rows, is_classification = [], isinstance(predictions, ClassPredictions)
    for name in entries[0]:
        label = METRIC_NAMES[name]
        if name == "accuracy" and isinstance(predictions, RegressionPredictions):
            if not result.has_declared_layers:
                continue
            label = "within std/250"
        if name == "f1" and is_classification and len(predictions.output_names) == 2:
            label = f"F1 of {predictions.output_names[1]}"
        rows.append([label, *(format_metric(name, entry[name]) for entry in entries)])
        if name == "accuracy" and is_classification:
            intervals = map(_format_accuracy_interval, result.predictions.values(), entries)
            rows.append(["  95% interval", *intervals])
    return TextTable("Scores", ["", *map(result.format_split, result.scores)], rows)


def _format_accuracy_interval(predictions: LabeledPredictions, entry: Scores) -> str:
    sample_size = compute_effective_size(predictions.weights)
    low, high = compute_wilson_interval(entry["accuracy"] or 0, sample_size)
    return f"{100 * low:.1f}-{high:.1%}"


def tabulate_outputs(split: str, predictions: LabeledPredictions) -> list[TextTable]:
    """Tabulate the metrics per class, label or target, and the confusion matrix."""
    match predictions:
        case ClassPredictions():
            per_class = _tabulate_classes(f"Per class ({split})", predictions)
            return [per_class, _tabulate_confusion(split, predictions)]
        case MultilabelPredictions():
            return [_tabulate_classes(f"Per label ({split})", predictions)]
        case RegressionPredictions() if len(predictions.output_names) > 1:
            columns: dict[str, Iterable[str]] = {"": predictions.output_names}
            for name, errors in predictions.compute_errors().items():
                columns[METRIC_NAMES[name]] = map(format_number, errors)
            return [TextTable.from_columns(f"Per target ({split})", columns)]
    return []


def _tabulate_classes(
    title: str, predictions: ClassPredictions | MultilabelPredictions
) -> TextTable:
    counts = predictions.count_confusions()
    columns = {
        "": predictions.output_names,
        "precision": map(format_percent, counts.precision),
        "recall": map(format_percent, counts.recall),
        "F1": map(format_number, counts.f1),
        "rows": (f"{count:,}" for count in predictions.compute_support()),
    }
    return TextTable.from_columns(title, columns)


def _tabulate_confusion(split: str, predictions: ClassPredictions) -> TextTable:
    names, counts = predictions.output_names, predictions.compute_confusion_matrix()
    actual = [*names, "(unknown)"][: len(counts)]
    if len(names) <= MAX_MATRIX_CLASSES:
        rows = [[name, *map(str, row)] for name, row in zip(actual, counts, strict=True)]
        title = f"Confusion matrix ({split}): rows actual, columns predicted"
        return TextTable(title, ["", *names], rows)
    pairs = [pair for pair in zip(*counts.nonzero(), strict=True) if pair[0] != pair[1]]
    pairs.sort(key=lambda pair: -counts[pair])
    rows = [[actual[a], names[b], f"{counts[a, b]:,}"] for a, b in pairs[:MAX_CONFUSED_PAIRS]]
    return TextTable(f"Most frequent errors ({split})", ["actual", "predicted", "rows"], rows, 2)


def tabulate_baselines(result: EvaluationResult) -> TextTable:
    entries = _get_scores_by_model(result)
    columns = {"": entries, **_format_main_columns(result, entries.values())}
    return TextTable.from_columns(f"Baseline comparison ({result.main_label})", columns)


def describe_comparison(result: EvaluationResult, has_leakage: bool = False) -> str:
    """Describe whether the model outperforms the baselines. Add a caveat if `has_leakage`."""
    comparison = _format_comparison(result)
    return f"{_LEAKAGE_CAVEAT} {comparison}" if has_leakage else comparison


def _format_comparison(result: EvaluationResult) -> str:
    comparison = result.comparison
    if not (comparison and comparison.splits):
        return "No rows were held out, so nothing shows whether the model beats the baselines."
    constant = f"predicting the {list(_get_scores_by_model(result))[-1]}"
    if comparison.constant != "better":
        phrase = f"{_COMPARISON_PHRASES[comparison.constant]} {constant}"
    elif comparison.linear == "better":
        phrase = "beats both baselines"
    else:
        phrase = f"beats {constant}, but {_COMPARISON_PHRASES[comparison.linear]} a linear model"
    splits = " and ".join(map(result.format_split, comparison.splits))
    text = f"By {comparison.metric} on {comparison.row_count:,} {splits} rows, the model {phrase}."
    if comparison.is_overfit:
        text += " It overfits: it scores far better on its training rows."
    return text


def _get_scores_by_model(result: EvaluationResult) -> dict[str, Scores]:
    assert result.baselines
    model, (constant, linear) = result.scores[result.main_split], result.baselines
    is_default = not result.comparison or result.comparison.metric in ("", constant.metric_name)
    name = constant.constant_baseline_name if is_default else "best constant"
    return {"this model": model, "linear model": linear.get_metrics(), name: constant.get_metrics()}


def select_threshold_split(result: EvaluationResult) -> tuple[str, ClassPredictions] | None:
    """Return the split for threshold tuning, preferring validation to keep test unbiased."""
    split = "validation" if "validation" in result.predictions else result.main_split
    predictions = result.predictions[split]
    if not isinstance(predictions, ClassPredictions) or len(predictions.output_names) != 2:
        return None
    has_both_classes = predictions.rank_class().has_both_classes
    return (result.format_split(split), predictions) if has_both_classes else None


def format_threshold(threshold: float, scores: ArrayLike = ()) -> str:
    """Format `threshold` with enough digits that rounding crosses neither 1 nor any score."""
    bounds = np.append(scores, 1.0)
    texts = [format_number(threshold), *(f"{threshold:.{digits}g}" for digits in range(4, 18))]
    return next(text for text in texts if ((bounds > float(text)) == (bounds > threshold)).all())


def tabulate_thresholds(split: str, predictions: ClassPredictions) -> TextTable:
    curve = ThresholdCurve.from_ranking(full_ranking := predictions.rank_class())
    ranking, total = curve.ranking, curve.row_counts[-1]
    counts = [fraction * total for fraction in POSITIVE_FRACTIONS if fraction * total >= 2]
    rows = [
        [
            format_threshold(curve.thresholds[index], full_ranking.scores),
            f"{curve.row_counts[index]:,}",
            format_percent(ranking.precision[index]),
            format_percent(ranking.recall[index]),
            f"{ranking.precision[index] / ranking.precision[-1]:.2f}",
        ]
        for index in np.unique(np.searchsorted(curve.row_counts, [*counts, total]))
    ]
    title = f"Thresholds for {truncate_name(predictions.output_names[1])} ({split})"
    return TextTable(title, ["above", "predicted positive", "precision", "recall", "lift"], rows, 0)
