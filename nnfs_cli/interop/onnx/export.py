"""Export a `Predictor` as one ONNX graph, from raw columns to labels or values."""

import itertools
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from nnfs_cli import __version__
from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.utils.errors import InputError

PREDICTION, PROBABILITIES = "prediction", "probabilities"
MAX_WEIGHTS = 500_000_000  # an ONNX file is limited to 2 GiB
# Not the newest versions, which onnxruntime rejects.
IR_VERSION = 10
OPSETS = {"": 20, "ai.onnx.ml": 4}


class Graph:
    """Implements `utils.onnx_graph.Graph`, for nested calls such as `graph("Add", x, biases)`."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._graph = onnx.GraphProto(name="nnet")
        used = set(reserved)  # inputs and outputs share one namespace with every other value
        self._names = (name for n in itertools.count() if (name := f"v{n}") not in used)

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add an ONNX node to the graph, and return its output name."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = next(self._names)
        # Some versions of onnxruntime fail when they fuse nodes that have no name.
        self._graph.node.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def cast(self, x: str, dtype: DTypeLike) -> str:
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def slice_columns(self, matrix: str, start: int, stop: int) -> str:
        return self("Slice", matrix, [start], [stop], [1])

    def add_input(self, name: str, dtype: type, description: str, row_shape: list[int]) -> str:
        """Add the graph input `name`. An empty `row_shape` is unsqueezed to (rows, 1)."""
        self._graph.input.append(_make_value_info(name, np.dtype(dtype), row_shape, description))
        return name if row_shape else self("Unsqueeze", name, [1])

    def add_output(
        self, name: str, value: str, dtype: np.dtype, row_shape: list[int], description: str
    ) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(_make_value_info(name, dtype, row_shape, description))

    def to_bytes(self, metadata: dict[str, str]) -> bytes:
        model = helper.make_model(
            self._graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            producer_name="nnet",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def _add_constant(self, value: Any) -> str:
        name = next(self._names)
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _make_value_info(
    name: str, dtype: np.dtype, row_shape: list[int], description: str
) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor_value_info(name, element_type, ["rows", *row_shape], description)


def to_onnx(predictor: Predictor) -> bytes:
    encoder, ensemble, task = predictor.encoder, predictor.ensemble, predictor.task
    weight_count = sum(a.size for m in ensemble.members for a in m.model.tensors().values())
    if weight_count > MAX_WEIGHTS:
        raise InputError(
            f"The model has {weight_count:,} weights, above the ONNX limit of {MAX_WEIGHTS:,}. "
            "Train fewer members or narrower layers."
        )
    names = get_input_names(encoder)
    graph = Graph(reserved=names.values())
    inputs = {
        column.name: graph.add_input(names[column.name], *column.onnx_input, column.input_shape)
        for column in encoder.columns
    }
    outputs = ensemble.export(graph, encoder.export(graph, inputs))

    (predictions, dtype), row_shape = task.export_predictions(graph, outputs), [len(task.columns)]
    if row_shape == [1]:
        predictions, row_shape = graph("Squeeze", predictions, [1]), []
    graph.add_output(PREDICTION, predictions, dtype, row_shape, ", ".join(task.columns))
    if task.link.outputs_probabilities:
        description = "a column for each of the metadata's `names`"
        row_shape = [len(task.output_names)]
        graph.add_output(PROBABILITIES, outputs, np.dtype(np.float64), row_shape, description)
    metadata = {"task": task.name, "names": json.dumps(task.output_names)}
    if task.threshold is not None:
        metadata["threshold"] = repr(task.threshold)
    return graph.to_bytes(metadata)


def get_input_names(encoder: Encoder) -> dict[str, str]:
    """Map each column to its ONNX input name, prefixed on a collision with an output name."""
    names = {column.name: column.name for column in encoder.columns}
    for name in names.keys() & {PREDICTION, PROBABILITIES}:
        while names[name] in names:
            names[name] = f"input_{names[name]}"
    return names
