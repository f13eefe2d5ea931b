"""The default config for a table, sized from the table's shape.

No base learner is best on every table, so the preset blends a flexible network for clean data, a
regularized network for noisy data, and kernel ridge regression, by their out-of-fold errors.
docs/accuracy.md has the ablations.
"""

from typing import Any, NamedTuple

from nnfs_cli.config import Config
from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.nn.layers.stack import summarize_layers
from nnfs_cli.nn.losses import Loss
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.pipeline import layer_resolution
from nnfs_cli.preprocessing.columns.category import HIGH_CARDINALITY
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset

PresetDict = dict[str, Any]

DATA_DEFAULTS = {
    "preprocess": {"features": "quartile", "target": "standard", "trend": True},
    "ensemble": {},
}
MIN_FOLDS, MIN_EPOCHS = 4, 3
MAX_TOTAL_OUTPUTS = 10_000  # over all members, whose memory grows with the classes
SMALL_TABLE_ROWS = 8000  # below this an epoch has few steps, so the epoch count is raised
LARGE_TABLE_ROWS = 200_000  # above this the variants barely improve on the main network
NOISY_VALIDATION_ROWS = 1500  # below this the best epoch is uncertain, so patience is raised
ROWS_PER_PROTOTYPE = 12  # a sparser sample has no near neighbours


class Preset(NamedTuple):
    widths: tuple[int, int]
    folds: int
    epochs: int
    prototypes: int
    budget: float  # rows times parameters, over all members and epochs; limits folds and epochs
    has_all_variants: bool = False


PRESETS = {
    "fast": Preset((80, 32), folds=4, epochs=28, prototypes=800, budget=3e11),
    "balanced": Preset((128, 64), folds=8, epochs=34, prototypes=1200, budget=2.4e12),
    "best": Preset((192, 96), 16, epochs=48, prototypes=3300, budget=1e13, has_all_variants=True),
}


def build_table_preset(preset: str, data: EncodedDataset, partial: Config) -> PresetDict:
    settings, row_count = PRESETS[preset], len(data.splits["train"])
    task, shape = data.encoder.task, data.encoder.shape
    outputs = task.get_output_width(task.link)[0]
    main = _build_main_network(settings, row_count, shape, outputs)
    cost = _count_multiplications(main["layers"], shape)
    folds, epochs = _allocate_budget(settings, row_count, cost)
    variants = _build_variants(settings, data, epochs)
    loss = partial.loss or Loss.from_dict(task.loss)
    has_prototypes = row_count <= ROWS_PER_PROTOTYPE * settings.prototypes
    has_prototypes &= layer_resolution.supports_kernel_ridge(data.encoder, loss)
    smoothing = {"label_smoothing": 0.05} if task.class_count > 2 else {}
    return main | {
        "loss": {"type": task.loss, **smoothing},
        "schedule": {"type": "cosine", "warmup": 0.03},
        "training": {
            "epochs": epochs,
            "batch_size": clip_value(16, row_count // 384 * 8, 128 if row_count <= 50_000 else 256),
            "print_every": max(epochs // 8, 1),
            "average_epochs": round(0.06 * epochs, 2),
            "early_stopping": {
                "metric": _select_stopping_metric(data, partial),
                "tolerance": 0.015 if partial.ensemble else 0,
                "patience": max(
                    round(epochs * clip_value(0.13, (NOISY_VALIDATION_ROWS / row_count) ** 2, 0.4)),
                    2,
                ),
            },
        },
        "ensemble": {
            "folds": clip_value(
                MIN_FOLDS, MAX_TOTAL_OUTPUTS // outputs // (1 + len(variants)), folds
            ),
            "variants": variants,
            "prototypes": settings.prototypes if has_prototypes else 0,
        },
    }


def _build_variants(settings: Preset, data: EncodedDataset, epochs: int) -> list[PresetDict]:
    row_count, shape, task = len(data.splits["train"]), data.encoder.shape, data.encoder.task
    outputs = task.get_output_width(task.link)[0]
    if row_count > LARGE_TABLE_ROWS or outputs > layer_resolution.MAX_CLASSES:
        return []
    regularized = _build_regularized_network(row_count, shape, outputs, units=64, dropout=0.15)
    variants = [regularized | {"name": "cautious", "epochs": epochs // 2}]
    if settings.has_all_variants:
        stronger = _build_regularized_network(row_count, shape, outputs, units=128, dropout=0.3)
        variants.append(stronger | {"name": "wary", "epochs": epochs})
        deep = _build_deep_network(settings, row_count, shape, outputs)
        variants.append(deep | {"name": "deep", "epochs": epochs})
    if max(shape.levels, default=0) > HIGH_CARDINALITY:
        encoded_shape = layer_resolution.get_input_shape(data.encoder, target_encoding=True)
        encoded = _build_main_network(settings, row_count, encoded_shape, outputs)
        encoded |= {"name": "target means", "epochs": epochs // 2, "target_means": True}
        variants.append(encoded)
    return variants


def _build_main_network(settings: Preset, row_count: int, shape: Shape, outputs: int) -> PresetDict:
    """Return the main network. Its learned scale and L1 penalty do soft feature selection."""
    first, second = (width * 3 // 2 if outputs > 10 else width for width in settings.widths)
    init = {"type": "from_data", "std": 0.7}
    return {
        "layers": [
            *_build_number_embeddings(row_count, shape, bins=64, rate_factor=0.6, frequencies=8),
            *_build_category_embedding(row_count, shape, size=8, penalty=2),
            {"type": "scale", "learning_rate_factor": 8},
            {
                "type": "dense",
                "units": first,
                "init": init,
                "weight_l1": _scale_penalty(0.05, row_count),
            },
            "gelu",
            {"type": "dense", "units": 2 * second, "init": init},
            "gate",
            {"type": "dropout", "rate": 0.05},
            {"type": "dense", "units": outputs, "learning_rate_factor": 0.2},
        ],
        "optimizer": {
            "type": "adamw",
            "learning_rate": 0.012,
            "beta2": 0.98,
            "weight_decay": 0.07,
            "clip_norm": 1,
        },
    }


def _build_deep_network(settings: Preset, row_count: int, shape: Shape, outputs: int) -> PresetDict:
    dense = {"type": "dense", "units": settings.widths[0], "init": "from_data"}
    return {
        "layers": [
            *_build_number_embeddings(
                row_count, shape, bins=96, rate_factor=1, frequencies=16, size=4
            ),
            *_build_category_embedding(row_count, shape, size=8, penalty=0),
            {"type": "scale", "learning_rate_factor": 8},
            *[dense | {"weight_l1": 1e-5}, "mish", dense, "mish", dense, "mish"],
            {"type": "dropout", "rate": 0.05},
            {"type": "dense", "units": outputs},
        ],
        "optimizer": {"type": "adamw", "learning_rate": 0.01, "beta2": 0.98, "weight_decay": 0.1},
    }


def _build_regularized_network(
    row_count: int, shape: Shape, outputs: int, units: int, dropout: float
) -> PresetDict:
    init = {"type": "from_data", "std": 0.5}
    return {
        "layers": [
            *_build_number_embeddings(row_count, shape, bins=32, rate_factor=0.2, frequencies=0),
            *_build_category_embedding(row_count, shape, size=4, penalty=3),
            {"type": "scale", "learning_rate_factor": 8},
            {"type": "dropout", "rate": dropout},
            {
                "type": "dense",
                "units": units,
                "init": init,
                "weight_l1": _scale_penalty(0.3, row_count),
            },
            "mish",
            {"type": "dense", "units": outputs},
        ],
        "optimizer": {"type": "adamw", "learning_rate": 0.008, "beta2": 0.95, "weight_decay": 1},
    }


def _build_number_embeddings(
    row_count: int, shape: Shape, bins: int, rate_factor: float, frequencies: int, size: int = 2
) -> list[PresetDict]:
    """Return the numeric embeddings, whose width per column decreases with the column count."""
    number_count = shape.count_columns("numbers")
    layers: list[PresetDict] = [{"type": "clip"}] if number_count else []
    if 0 < number_count <= 300:
        basis = {"learning_rate_factor": rate_factor, "bins": clip_value(8, row_count // 16, bins)}
        basis["size"] = size if number_count <= 100 else 2
        layers.append({"type": "piecewise_linear_embedding", **basis})
    if frequencies and 0 < number_count <= 50:
        periodic = {"size": size, "waves": frequencies, "std": 0.2}
        layers.append({"type": "periodic_embedding", **periodic})
    return layers


def _build_category_embedding(
    row_count: int, shape: Shape, size: int, penalty: float
) -> list[PresetDict]:
    settings = {"size": size, "std": 0.03, "weight_l2": _scale_penalty(penalty, row_count)}
    return [{"type": "category_embedding", **settings}] if shape.levels else []


def _scale_penalty(penalty: float, row_count: int) -> float:
    """Scale `penalty` inversely with `row_count`, to keep the prior fixed under a mean loss."""
    return float(f"{penalty / row_count:.2g}")


def _count_multiplications(layers: list[Any], shape: Shape) -> int:
    """Return the multiplications per row in the dense layers."""
    resolved = layer_resolution.resolve_table_layers(list(map(Layer.from_dict, layers)), shape)
    summaries = summarize_layers(resolved, shape)
    return sum(layer.parameters for layer in summaries if layer.name == "dense")


def _select_stopping_metric(data: EncodedDataset, partial: Config) -> str:
    """Return `calibrated_loss`, which ignores overconfidence, for classifiers, else `loss`."""
    link = partial.loss.link if partial.loss else data.encoder.task.link
    return "calibrated_loss" if link.outputs_probabilities else "loss"


def _allocate_budget(settings: Preset, row_count: int, parameters: int) -> tuple[int, int]:
    """Return (folds, epochs) within `settings.budget`, reducing the fold count first."""
    epochs = round(settings.epochs * clip_value(1, (SMALL_TABLE_ROWS / row_count) ** 0.5, 2))
    passes = settings.budget / (row_count * parameters)
    max_folds = settings.folds if row_count <= SMALL_TABLE_ROWS else settings.folds * 3 // 4
    folds = max(min(int(passes / epochs) // 2 * 2, max_folds), MIN_FOLDS)
    return folds, clip_value(MIN_EPOCHS, int(passes / (folds - 1)), epochs)


def clip_value(low: Any, value: Any, high: Any) -> Any:
    return min(max(value, low), high)
