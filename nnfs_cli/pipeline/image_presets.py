"""The default config for images, sized from the image shape and the row count.

Augmentation shifts images but never flips them, since a flip can change a character's class.
"""

from typing import Any, NamedTuple

from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.nn.layers.stack import walk_layers
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.pipeline.presets import PresetDict, clip_value

MAX_FEATURE_MAP_SIDE = 8  # pooling is added until no side of the feature map exceeds this
MIN_EPOCHS, LARGE_DATASET_ROWS = 3, 20_000


class Preset(NamedTuple):
    filters: int  # of the first layer. Each later layer adds half this count
    epochs: int
    budget: float  # multiplications of the forward passes; more images get fewer epochs


PRESETS = {
    "fast": Preset(16, epochs=30, budget=4e11),
    "balanced": Preset(32, epochs=60, budget=1.8e12),
    "best": Preset(64, epochs=100, budget=2.5e13),
}


def build_image_preset(preset: str, row_count: int, shape: Shape, output_count: int) -> PresetDict:
    settings = PRESETS[preset]
    layers = _build_layers(settings.filters, row_count, shape, output_count)
    parts = walk_layers(list(map(Layer.from_dict, layers)), shape)
    cost = row_count * sum(layer.estimate_row_cost(input_shape) for _, layer, input_shape in parts)
    epochs = clip_value(MIN_EPOCHS, round(settings.budget / cost), settings.epochs)
    return {
        "layers": layers,
        "loss": {"type": "categorical_crossentropy", "label_smoothing": 0.1},
        "optimizer": {"type": "adamw", "learning_rate": 0.004, "beta2": 0.99, "weight_decay": 0.05},
        "schedule": {"type": "cosine", "warmup": 0.1},
        "training": {
            "epochs": epochs,
            "batch_size": clip_value(16, row_count // 512 * 16, 64),
            "print_every": max(epochs // 8, 1),
        },
    }


def _build_layers(filters: int, row_count: int, shape: Shape, output_count: int) -> list[Any]:
    """Return the CNN layers. Pooling precedes batch norm and ReLU, to quarter their cost."""
    height, width, _ = shape.dimensions
    pool_count = 0
    while max(height, width) > MAX_FEATURE_MAP_SIDE and min(height, width) > 1:
        height, width, pool_count = height // 2, width // 2, pool_count + 1
    # Small datasets overfit sooner, so their augmentation shifts are larger.
    shift = min(height, width) * 2**pool_count // (14 if row_count < LARGE_DATASET_ROWS else 28)
    layers: list[Any] = [{"type": "random_shift", "pixels": shift}] if shift else []
    for index in range(max(pool_count + 1, 2)):
        layers.append({"type": "conv2d", "filters": filters * (2 + index) // 2})
        if index < pool_count:
            layers.append("max_pool")
        layers += ["batch_norm", "relu"]
    hidden = [{"type": "dense", "units": 4 * filters}, "batch_norm", "relu"]
    dropout = {"type": "dropout", "rate": 0.15}
    return [*layers, "flatten", dropout, *hidden, {"type": "dense", "units": output_count}]
