"""The encoder of a model whose input is an image."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnfs_cli.data.table import FILE, Table
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.preprocessing.columns.image import (
    NO_ATTRIBUTIONS_MESSAGE,
    ImageColumn,
    describe_shape,
)
from nnfs_cli.preprocessing.drift import DriftCollector, report_drift
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.onnx_graph import Graph

MAX_BASELINE_FEATURES = 256  # larger images are pooled, so the baseline can fit more rows


class ImageEncoder(Encoder):
    """Encodes images of `shape` (height, width, channels) as uint8 features for every `dtype`."""

    supports_column_inspection = False
    accepts_records = False
    identifier_columns = (FILE,)

    def __post_init__(self) -> None:
        super().__post_init__()
        (column,) = self.columns
        assert isinstance(column, ImageColumn)
        self.column = column
        self.shape = Shape(()).with_dimensions(*column.shape)

    def transform(
        self,
        data: Any,
        dtype: DTypeLike = np.float32,
        is_new: bool = True,
        drift: DriftCollector | None = None,
    ) -> np.ndarray:
        column = self.column
        if not (isinstance(data, Table) and data.has_images):
            from nnfs_cli.data.io.images.tables import convert_python_images  # imports Pillow

            data = convert_python_images(data, column.shape, column.pixel_scale)
        pixels = column.parse_cells(data, column.name, self.missing)
        if is_new:
            statistics = column.measure_drift(data, column.name, pixels, self.missing)
            report_drift(drift, data.name, len(data), [(column, item) for item in statistics])
        return self.assemble_features([pixels], dtype)

    def assemble_features(self, values: Sequence[np.ndarray], dtype: DTypeLike) -> np.ndarray:
        return self.column.transform(values[0])[0]

    def export(self, graph: Graph, inputs: dict[str, str]) -> str:
        return graph.cast(inputs[self.column.name], np.float32)

    def describe_inputs(self) -> str:
        return f"images of {describe_shape(self.column.shape)}"

    def compute_baseline_features(self, features: np.ndarray) -> np.ndarray:
        """Sum-pool each image to about `MAX_BASELINE_FEATURES` values."""
        height, width, channels = self.column.shape
        images = features.reshape(-1, height, width, channels)
        stride = math.ceil(math.sqrt(self.shape.size / MAX_BASELINE_FEATURES))
        pooled_shape = math.ceil(height / stride), math.ceil(width / stride), channels
        pooled = np.zeros((len(images), *pooled_shape))
        for top, left in np.ndindex(stride, stride):
            strided = images[:, top::stride, left::stride]
            pooled[:, : strided.shape[1], : strided.shape[2]] += strided
        return pooled.reshape(len(images), math.prod(pooled_shape))

    @property
    def baseline_shape(self) -> Shape:
        empty_batch = np.empty((0, self.shape.size), np.uint8)
        return self.shape.with_dimensions(self.compute_baseline_features(empty_batch).shape[1])

    def get_pixel_scale(self) -> int | None:
        return self.column.pixel_scale

    def join_columns(self, values: dict[str, np.ndarray]) -> np.ndarray:
        return values[self.column.name]

    def check_column_inspection(self) -> None:
        raise InputError(NO_ATTRIBUTIONS_MESSAGE)
