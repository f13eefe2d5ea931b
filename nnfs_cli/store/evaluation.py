"""evaluation.safetensors: each split's predictions, so that reports need no source table.

The file contains per-row targets, so it is private, like held_out.safetensors.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnfs_cli.evaluation.baseline_comparison import BaselineComparison
from nnfs_cli.evaluation.baselines import Baselines
from nnfs_cli.evaluation.result import EvaluationResult
from nnfs_cli.metrics.labeled_predictions import LabeledPredictions
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.store.migrations import pack_file, read_file
from nnfs_cli.store.run_directory import EVALUATION, RunDirectory, make_corrupt_error

MAX_OUTPUT_BYTES = 2**27  # a run with larger outputs omits the file, and is scored from its source


class StoredEvaluation(NamedTuple):
    result: EvaluationResult
    targets: dict[str, np.ndarray]  # encoded, by split
    description: str  # of the data and the network
    worst_row_locations: list[str]


def save_evaluation(directory: RunDirectory, evaluation: StoredEvaluation) -> None:
    result, comparison = evaluation.result, evaluation.result.comparison
    assert result.baselines and comparison
    predictions = result.predictions | result.baselines._asdict()
    tensors = {
        f"{name}.outputs": _compress_rows(labeled.outputs) for name, labeled in predictions.items()
    }
    if sum(outputs.nbytes for outputs in tensors.values()) > MAX_OUTPUT_BYTES:
        return
    for split, labeled in result.predictions.items():
        tensors[f"{split}.targets"] = evaluation.targets[split]
        tensors[f"{split}.weights"] = _compress_rows(labeled.weights)
    header = {
        "losses": {split: labeled.loss for split, labeled in result.predictions.items()},
        "comparison": {
            "constant": comparison.constant,
            "linear": comparison.linear,
            "measure": comparison.metric,
            "splits": comparison.splits,
            "row_count": comparison.row_count,
            "overfits": bool(comparison.is_overfit),
        },
        "out_of_fold": result.is_out_of_fold,
        "has_declared_layers": result.has_declared_layers,
        "blend": result.blend_weights,
        "description": evaluation.description,
        "worst_row_locations": evaluation.worst_row_locations,
    }
    directory.write_file(EVALUATION, pack_file(header, tensors))


def read_evaluation(directory: RunDirectory, task: Task) -> StoredEvaluation:
    """Read the stored outputs and apply `task.threshold`, which may have been changed."""
    header, tensors = read_file(path := directory.path / EVALUATION)
    if "comparison" not in header:
        raise make_corrupt_error(path)
    losses, comparison = header["losses"], header["comparison"]
    targets = {split: tensors[f"{split}.targets"] for split in losses}

    def read_predictions(name: str, split: str) -> LabeledPredictions:
        row_count = len(targets[split])
        outputs = _expand_rows(tensors[f"{name}.outputs"], row_count)
        weights = _expand_rows(tensors[f"{split}.weights"], row_count)
        return task.label_predictions(targets[split], outputs, weights)

    result = EvaluationResult(
        predictions={
            split: replace(read_predictions(split, split), loss=loss)
            for split, loss in losses.items()
        },
        baselines=Baselines(
            *(read_predictions(name, list(losses)[-1]) for name in Baselines._fields)
        ),
        comparison=BaselineComparison(
            constant=comparison["constant"],
            linear=comparison["linear"],
            metric=comparison["measure"],
            splits=tuple(comparison["splits"]),
            row_count=comparison["row_count"],
            is_overfit=comparison["overfits"],
        ),
        is_out_of_fold=header["out_of_fold"],
        has_declared_layers=header["has_declared_layers"],
        blend_weights=header["blend"],
    )
    return StoredEvaluation(result, targets, header["description"], header["worst_row_locations"])


def _compress_rows(array: np.ndarray) -> np.ndarray:
    """Return only the first row if all rows are equal, and otherwise `array`."""
    return array[:1] if (array == array[:1]).all() else array


def _expand_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    return array if len(array) == row_count else np.repeat(array, row_count, axis=0)
