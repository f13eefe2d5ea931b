"""Confusion matrix, and ROC, precision-recall, threshold and calibration curves."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from nnfs_cli.metrics.labeled_predictions import ClassPredictions, MultilabelPredictions
from nnfs_cli.metrics.scores import compute_wilson_interval, divide_or_nan
from nnfs_cli.metrics.thresholds import MIN_PREDICTED_POSITIVES
from nnfs_cli.reports.figures import canvas
from nnfs_cli.reports.figures.canvas import BLUE, REFERENCE_LINE, defer_drawing
from nnfs_cli.reports.text import truncate_name

MAX_NAMED_CLASSES = 40
UNIT_SQUARE = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02), "aspect": "equal"}


@defer_drawing
def plot_confusion_matrix(split: str, predictions: ClassPredictions) -> Figure:
    counts = predictions.compute_confusion_matrix()
    names = [truncate_name(name, 18) for name in predictions.output_names]
    fractions = np.nan_to_num(divide_or_nan(counts, counts.sum(axis=1, keepdims=True)))
    side = min(4.2 + 0.17 * len(names), 10)
    figure = canvas.create_figure(side + 1.6, side)
    axes = figure.add_subplot()
    image = axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    figure.colorbar(image, shrink=0.8, label="fraction of actual class", format=PercentFormatter(1))
    axes.set(title=f"Confusion matrix ({split})", xlabel="predicted", ylabel="actual")
    axes.grid(False)
    axes.spines[:].set(visible=True, color="#bbbbbb")
    if len(names) > MAX_NAMED_CLASSES:
        return figure

    canvas.set_tick_labels(axes, names, 40)
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(length=0)
    for (row, column), count in np.ndenumerate(counts):
        if count or len(names) <= 5:
            colour = "white" if fractions[row, column] > 0.55 else "black"
            size = 11 if len(names) <= 10 else 7
            axes.text(column, row, str(count), ha="center", va="center", color=colour, size=size)
    return figure


@defer_drawing
def plot_roc_curve(split: str, predictions: ClassPredictions) -> Figure:
    """Plot the ROC curve of binary `predictions`. Both classes must occur."""
    ranking = predictions.rank_class()
    tpr = np.append(0, ranking.true_positives) / ranking.true_positives[-1]
    fpr = np.append(0, ranking.false_positives) / ranking.false_positives[-1]
    figure = canvas.create_figure(5.2, 5)
    axes = figure.add_subplot(**UNIT_SQUARE)
    label = f"model (AUC {ranking.compute_roc_auc():.3f})"
    axes.plot(fpr, tpr, color=BLUE, label=label)
    axes.plot([0, 1], [0, 1], label="chance", **REFERENCE_LINE)
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    axes.set_title(f"ROC curve for {truncate_name(predictions.output_names[1])} ({split})")
    axes.legend(loc="lower right")
    return figure


@defer_drawing
def plot_precision_recall(split: str, predictions: ClassPredictions) -> Figure:
    """Plot precision against recall for binary `predictions`. Both classes must occur."""
    ranking = predictions.rank_class()
    recall, precision = np.append(0, ranking.recall), ranking.precision
    figure = canvas.create_figure(5.2, 5)
    axes = figure.add_subplot(**UNIT_SQUARE)
    label = f"model (average precision {ranking.compute_average_precision():.3f})"
    axes.step(recall, np.append(precision[0], precision), color=BLUE, label=label)
    axes.axhline(precision[-1], label="chance", **REFERENCE_LINE)
    axes.set(xlabel="recall", ylabel="precision")
    positive_class = truncate_name(predictions.output_names[1], 16)
    axes.set_title(f"Precision and recall for {positive_class} ({split})")
    axes.legend(loc="lower left")
    return figure


@defer_drawing
def plot_thresholds(split: str, predictions: ClassPredictions) -> Figure:
    """Plot precision and recall by threshold for binary `predictions` with both classes."""
    ranking = predictions.rank_class()
    figure = canvas.create_figure(6.4, 4.4)
    axes = figure.add_subplot(ylim=(-0.02, 1.02))
    counts = ranking.row_counts
    curves = {
        "precision": np.where(counts >= MIN_PREDICTED_POSITIVES, ranking.precision, np.nan),
        "recall": ranking.recall,
        "predicted positive": counts / counts[-1],
    }
    for index, (label, values) in enumerate(curves.items()):
        axes.step(ranking.scores, values, where="post", color=canvas.get_colour(index), label=label)
    if (threshold := predictions.threshold) is not None:
        axes.axvline(threshold, label=f"chosen: {threshold:.3g}", **REFERENCE_LINE)
    axes.set_xlim(left=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    positive_class = truncate_name(predictions.output_names[1], 16)
    axes.set_xlabel(f"threshold on the probability of {positive_class}")
    axes.set_title(f"Metrics by decision threshold ({split})")
    figure.legend(loc="outside lower center", ncols=4)
    return figure


@defer_drawing
def plot_calibration_curve(
    split: str, predictions: ClassPredictions | MultilabelPredictions
) -> Figure:
    """Plot the observed frequency against the mean predicted probability of each bin."""
    outputs, targets = predictions.outputs, predictions.targets
    if isinstance(predictions, MultilabelPredictions):
        subject, probabilities, labels = "a label", outputs.ravel(), targets.ravel()
    elif len(predictions.output_names) == 2:
        subject, probabilities, labels = predictions.output_names[1], outputs[:, 1], targets == 1
    else:
        subject, probabilities = "the predicted class", outputs.max(axis=1)
        labels = predictions.predicted == targets

    edges = np.linspace(0, 1, 11 if len(probabilities) >= 300 else 6)
    weights = np.repeat(predictions.weights, len(probabilities) // len(predictions.weights))
    counts = np.histogram(probabilities, edges)[0]
    total, squares, predicted_total, true_total = (
        np.histogram(probabilities, edges, weights=weights * values)[0][counts > 0]
        for values in (1, weights, probabilities, labels)
    )
    mean_predicted, frequency = predicted_total / total, (true_total / total).clip(0, 1)
    low, high = np.array(list(map(compute_wilson_interval, frequency, total**2 / squares))).T

    figure = canvas.create_figure(5.2, 6)
    axes, histogram = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    axes.plot([0, 1], [0, 1], label="perfectly calibrated", **REFERENCE_LINE)
    axes.vlines(mean_predicted, low, high, color=BLUE, alpha=0.4)
    axes.plot(mean_predicted, frequency, "o-", color=BLUE, label="model, with 95% intervals")
    axes.set(title=f"Calibration ({split})", ylabel="observed frequency", ylim=(-0.02, 1.02))
    axes.legend(loc="upper left")
    histogram.bar(edges[:-1], counts, edges[1], align="edge", color=BLUE, edgecolor="white")
    histogram.set(xlabel=f"predicted probability of {truncate_name(subject)}", ylabel="count")
    histogram.set_xlim(-0.02, 1.02)
    return figure
