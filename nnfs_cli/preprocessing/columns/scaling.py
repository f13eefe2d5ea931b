"""Feature scaling, in float64 so that 1e9 ± 1 keeps its precision."""

import dataclasses

import numpy as np

from nnfs_cli.data.settings import Scaling
from nnfs_cli.utils.disclosure import compute_pooled_quantiles
from nnfs_cli.utils.onnx_graph import Graph

MAX_Z_SCORE = 1e15  # the clipping bound, so that squared outliers are finite in float32


@dataclasses.dataclass
class Scaler:
    """z = (x - center) / scale, followed by z / sqrt(1 + (z/3)²) if `is_clipping`."""

    center: float = 0.0
    scale: float = 1.0
    is_clipping: bool = False

    @classmethod
    def fit(cls, values: np.ndarray, scaling: Scaling) -> "Scaler":
        """Fit to finite `values`. `robust` is RealMLP's scaling (Holzmüller et al., 2024)."""
        if scaling == "none":
            return cls()
        if scaling in ("robust", "quartile"):
            low, median, high = compute_pooled_quantiles(values, [0.25, 0.5, 0.75]).tolist()
            scale = high - low or float(values.max() / 2 - values.min() / 2) or 1.0
            return cls(median, scale, is_clipping=scaling == "robust")
        # Dividing by a power of two is exact, and keeps the squares of 1e200 and 1e-200 in range.
        magnitude = 2.0 ** (int(np.frexp(max(values.max(), -values.min()))[1]) - 1)
        normalized = values / magnitude
        return cls(float(normalized.mean()) * magnitude, float(normalized.std()) * magnitude or 1.0)

    def transform(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            z = (values - self.center) / self.scale
        z = np.minimum(np.maximum(z, -MAX_Z_SCORE, out=z), MAX_Z_SCORE, out=z)
        return z / np.sqrt(1 + z * z / 9) if self.is_clipping else z

    def inverse_transform(self, scaled: np.ndarray) -> np.ndarray:
        z = scaled.astype(np.float64)
        if self.is_clipping:
            z = z / np.sqrt(np.maximum(1 - z * z / 9, 1e-7))
        return z * self.scale + self.center


def export_scalers(graph: Graph, x: str, scalers: list[Scaler]) -> str:
    """Add `Scaler.transform` to `graph`, for a matrix `x` with a column for each of `scalers`."""
    centers, scales, clips = np.array([dataclasses.astuple(scaler) for scaler in scalers]).T
    z = graph("Clip", graph("Div", graph("Sub", x, centers), scales), -MAX_Z_SCORE, MAX_Z_SCORE)
    if not clips.any():
        return z
    squares = graph("Mul", graph("Mul", z, z), clips / 9)
    return graph("Div", z, graph("Sqrt", graph("Add", squares, 1.0)))
