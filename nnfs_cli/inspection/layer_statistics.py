"""Weights, activations and gradient magnitudes of each layer of a network."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnfs_cli.ensemble.ensemble import Member
from nnfs_cli.nn.layers.activations import Exp
from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.training.gradcheck import Objective, compute_activation_slopes
from nnfs_cli.training.model import Model

SAMPLE_ROWS = 512
MAX_IMAGE_ACTIVATIONS = 2**21  # an image yields many values per filter, so fewer rows suffice
SATURATION_SLOPE = 0.01


class LayerActivations(NamedTuple):
    """The outputs of one activation layer. Both arrays have shape (rows, units)."""

    outputs: np.ndarray
    is_saturated: np.ndarray  # where the derivative is below SATURATION_SLOPE

    @property
    def dead_unit_count(self) -> int:
        return int(self.is_saturated.all(axis=0).sum())


@dataclass(frozen=True)
class LayerStatistics:
    """Statistics by layer label, such as "2 dense". Pairs are (before, after) training."""

    weights: dict[str, tuple[np.ndarray, np.ndarray]]
    gradient_rms: dict[str, tuple[float, float]]
    activations: dict[str, LayerActivations]


def compute_layer_statistics(
    data: EncodedDataset, train_rows: np.ndarray, member: Member, untrained: Model
) -> LayerStatistics:
    """Compare `member` with its `untrained` network, on a sample of `train_rows`."""
    trained = member.model
    rows = np.random.default_rng(0).permutation(train_rows)[:SAMPLE_ROWS]
    if data.encoder.shape.is_image:
        rows = rows[: MAX_IMAGE_ACTIVATIONS // trained.network.activation_count + 4]
    x, y = data.inputs[rows], data.rates[rows]
    if trend := member.trend:
        trend = replace(trend, scale=trend.scale + (trend.scale == 0))
        y = trend.detrend_targets(x, y, is_log=trained.loss.link is Exp)

    before, after = untrained.tensors(), trained.tensors()
    # Use the run's precision, whose kernels are already compiled.
    initial, final = (
        Objective(model, x, y, precision=model.precision).compute_gradients()
        for model in (untrained, trained)
    )
    layers = trained.network.layers_by_path
    statistics = LayerStatistics({}, {}, {})
    for path, layer in layers.items():
        if (name := f"{path}.weights") in final and final[name].size:
            label = _format_label(path, layer)
            statistics.weights[label] = before[name], after[name]
            statistics.gradient_rms[label] = _compute_rms(initial[name]), _compute_rms(final[name])
    for path, (outputs, slopes) in compute_activation_slopes(trained, x).items():
        activations = LayerActivations(outputs, np.abs(slopes) < SATURATION_SLOPE)
        statistics.activations[_format_label(path, layers[path])] = activations
    return statistics


def _format_label(path: str, layer: Layer) -> str:
    return f"{path.removeprefix('layers.')} {layer.name}"


def _compute_rms(gradient: np.ndarray) -> float:
    return float(np.sqrt(np.square(gradient, dtype=np.float64).mean()))
