"""A column of images. Its features are uint8 pixels."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nnfs_cli.data.cells import Cells
from nnfs_cli.data.sampling import subsample_by_stride
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import FILE, Table
from nnfs_cli.preprocessing.columns import base
from nnfs_cli.utils.errors import InputError, format_count, quote_values
from nnfs_cli.utils.onnx_graph import Graph

SAMPLE_ROWS, BLOCK_PIXELS = 4096, 2**20
MAX_DEVIATIONS, TOLERANCE = 4, 3  # expected range: standard deviations, plus gray levels
INVERSION_RATIO = 4  # the factor by which inversion must reduce the distance to that range
MAX_OUTLIER_FRACTION = 0.005  # any large dataset has this fraction of outliers


@dataclasses.dataclass(kw_only=True)
class ImageColumn(base.Column):
    type_name = "picture"
    onnx_input = (np.uint8, "rows x height x width x channels, from 0 to 255")

    shape: tuple[int, int, int]
    scale: tuple[float, float] | None
    """The mean and standard deviation of the training pixels, for the `rescale` layer."""
    pixel_scale: int | None
    """The value of full intensity in the training array: 1, 255 or 65535. It applies to every later
    float or uint16 array. None if the training images were files, or had another dtype."""
    bounds: list[list[float]]
    """The lower and upper training bounds of each statistic from `compute_image_statistics`."""

    @classmethod
    def fit(cls, cells: Cells, scaling: Scaling) -> base.FittedColumn:
        pixels = cells.series.to_numpy()
        statistics = compute_image_statistics(pixels[subsample_by_stride(cells.train, SAMPLE_ROWS)])
        mean, margin = statistics.mean(axis=0), MAX_DEVIATIONS * statistics.std(axis=0)
        low, high = np.quantile(statistics, [0.001, 0.999], axis=0)
        lower = np.minimum(low, mean - margin) - TOLERANCE
        upper = np.maximum(high, mean + margin) + TOLERANCE
        lower[3:] = low[3:] / 2  # resizing blurs, but a blank image is unusual
        deviation = np.sqrt(statistics[:, 0].var() + np.mean(statistics[:, 3] ** 2))
        scale = round(float(mean[0]), 2), round(max(float(deviation), 0.01), 2)
        column = cls(
            name=cells.name,
            shape=pixels.shape[1:],
            scale=None if scaling == "none" else scale,
            pixel_scale=cells.table.pixel_scale,
            bounds=np.round([lower, upper], 2).tolist(),
        )
        return base.FittedColumn(column, pixels)

    @property
    def feature_counts(self) -> base.FeatureCounts:
        return base.FeatureCounts()  # the pixels fill the whole feature matrix

    @property
    def input_shape(self) -> list[int]:
        return list(self.shape)

    def parse_cells(self, table: Table, name: str, missing: list[str]) -> np.ndarray:
        return table.get_column(name).to_numpy()

    def transform(self, values: np.ndarray) -> list[np.ndarray]:
        return [values.reshape(len(values), int(np.prod(self.shape)))]

    def measure_drift(
        self, table: Table, name: str, values: np.ndarray, missing: list[str]
    ) -> Iterator[base.DriftStatistic]:
        statistics, (low, high) = compute_image_statistics(values), np.array(self.bounds)
        inverted = np.hstack([[255, 255, 0] - statistics[:, :3], statistics[:, 3:]])
        distance, inverted_distance = (
            np.abs(values - values.clip(low, high)) for values in (statistics, inverted)
        )
        is_closer = INVERSION_RATIO * inverted_distance[:, :3].sum(1) < distance[:, :3].sum(1)
        is_inverted = is_closer & (statistics[:, 3] > 0)  # a constant image is never inverted
        masks = {"inverted": is_inverted, "unusual": distance.any(axis=1) & ~is_inverted}
        for drift_type, mask in masks.items():
            if len(rows := np.flatnonzero(mask)):
                paths = table.get_column(FILE).gather(rows[:3])
                names = [path.rpartition("/")[2] for path in paths]
                yield base.DriftStatistic(drift_type, len(rows), names)

    def format_drift_warning(self, statistic: base.DriftStatistic, row_count: int) -> str | None:
        is_inverted = statistic.drift_type == "inverted"
        if not is_inverted and statistic.count <= MAX_OUTLIER_FRACTION * row_count:
            return None
        subject = "the image looks"
        if row_count > 1:
            subject = f"{statistic.count:,} of {format_count(row_count, 'image')}, such as "
            subject += f"{quote_values(statistic.examples[:3])}, look{'s' * (statistic.count == 1)}"
        if not is_inverted:
            return (
                f"{subject} unlike the training images in brightness, contrast or detail, so "
                "even a confident prediction may be wrong."
            )
        polarity = "light on dark" if np.mean(self.bounds, axis=0)[2] > 0 else "dark on light"
        return f"{subject} inverted: the training images are {polarity}. Invert the input to match."

    def build_effect_grid(self, features: np.ndarray, row_count: int) -> base.EffectGrid:
        raise InputError(NO_ATTRIBUTIONS_MESSAGE)

    @classmethod
    def export(cls, graph: Graph, columns: list[Any], x: str, missing: list[str]) -> base.OnnxParts:
        yield graph.cast(x, np.float32), []

    def sample_onnx_input(
        self, rng: np.random.Generator, row_count: int, missing: list[str]
    ) -> np.ndarray:
        row_count = min(row_count, BLOCK_PIXELS // int(np.prod(self.shape)) + 2)
        maxima = rng.integers(1, 257, (row_count, 1, 1, 1))
        return rng.integers(0, maxima, (row_count, *self.shape)).astype(np.uint8)


NO_ATTRIBUTIONS_MESSAGE = (
    "This model requires images, but attributions are computed per table column. "
    "`nnet plot` shows its misclassified images and its first layer's filters."
)


def describe_shape(shape: Sequence[int]) -> str:
    height, width, channels = shape
    return f"{height} x {width} pixels, {'grayscale' if channels == 1 else 'RGB'}"


def compute_image_statistics(pixels: np.ndarray) -> np.ndarray:
    """Return per image: the mean, the border mean, their difference, the standard deviation, and
    the mean absolute vertical gradient."""
    statistics, axes = np.zeros((len(pixels), 5)), (1, 2, 3)
    batch_size = BLOCK_PIXELS // int(np.prod(pixels.shape[1:])) + 1
    for start in range(0, len(pixels), batch_size):
        x = pixels[start : start + batch_size].astype(np.float32)
        mean = x.mean(axes)
        border = (x[:, [0, -1]].mean(axes) + x[:, :, [0, -1]].mean(axes)) / 2
        gradient = np.abs(np.diff(x, axis=1)).sum(axes) / x[0].size
        batch_statistics = [mean, border, mean - border, x.std(axes), gradient]
        statistics[start : start + batch_size] = np.transpose(batch_statistics)
    return statistics
