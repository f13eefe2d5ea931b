"""Run an exported file in onnxruntime, and compare its outputs with `predict`."""

import warnings

import numpy as np
import onnxruntime

from nnfs_cli.interop.onnx.export import get_input_names
from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.preprocessing.tasks import Regression
from nnfs_cli.utils.errors import JobError, NnetWarning

TOLERANCE = 1e-4  # absolute for probabilities; in target standard deviations for regression
SAMPLE_ROWS = 500

Columns = dict[str, np.ndarray]


def check_export(content: bytes, predictor: Predictor) -> float:
    """Return the maximum difference on synthetic rows. Raise JobError above TOLERANCE."""
    encoder, rng = predictor.encoder, np.random.default_rng(0)
    inputs = {
        column.name: column.sample_onnx_input(rng, SAMPLE_ROWS, encoder.missing)
        for column in encoder.columns
    }
    difference = compute_max_difference(content, predictor, inputs)
    if not difference <= TOLERANCE:
        raise JobError(
            f"onnxruntime and `nnet predict` differ by {difference:.1e}, above the tolerance "
            f"{TOLERANCE:.0e}, so no file was written. The exported network runs in float32: "
            "if `preprocess` is `none` for large values, retrain with `standard`."
        )
    return difference


def compute_max_difference(content: bytes, predictor: Predictor, columns: Columns) -> float:
    """Return the maximum difference between the ONNX model `content` and `predictor` on the inputs
    `columns`, or 1 if a predicted label differs."""
    encoder, names = predictor.encoder, get_input_names(predictor.encoder)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    prediction, *probabilities = session.run(None, {names[name]: columns[name] for name in names})

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NnetWarning)  # the drift in `columns` is intentional
        cells = {c.name: c.to_cells(columns[c.name]) for c in encoder.columns}
        outputs = predictor.predict_outputs(encoder.join_columns(cells))
    task, prediction = predictor.task, prediction.reshape(len(outputs), -1)
    if isinstance(task, Regression):
        return float(np.max(np.abs(prediction - outputs) / task.target_std))
    # Rounding can change a label near a tie, so derive the labels from the ONNX probabilities.
    if (prediction != task.decode_outputs(probabilities[0])).any():
        return 1.0
    return float(np.abs(probabilities[0] - outputs).max())
