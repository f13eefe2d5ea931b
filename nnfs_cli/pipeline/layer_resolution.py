"""Resolve declared layers against the data, and validate their loss and output width."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from nnfs_cli.config import Config, Key
from nnfs_cli.data.limits import check_memory
from nnfs_cli.ensemble.ensemble import MAIN, MAX_KERNEL_THREADS, NEIGHBOURS, PROTOTYPES
from nnfs_cli.nn.accuracy import RegressionAccuracy
from nnfs_cli.nn.layers.activations import Linear, Sigmoid
from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.nn.layers.category_embedding import CategoryEmbedding
from nnfs_cli.nn.layers.clip import Clip
from nnfs_cli.nn.layers.dense import Dense
from nnfs_cli.nn.layers.number_embeddings import NumberEmbedding
from nnfs_cli.nn.layers.pixels import Flatten, Rescale
from nnfs_cli.nn.layers.pooling import GlobalAveragePool
from nnfs_cli.nn.layers.softmax import Softmax
from nnfs_cli.nn.layers.stack import LayerError, summarize_layers
from nnfs_cli.nn.losses import Loss, MeanSquaredError
from nnfs_cli.nn.network import check_flat_output
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.preprocessing.target_encoding import compute_encoded_shape
from nnfs_cli.training.model import Model
from nnfs_cli.training.trainer import estimate_training_bytes
from nnfs_cli.utils.errors import InputError

MAX_CLASSES = 100  # for kernel ridge regression and the preset's variants


def resolve_table_layers(layers: list[Layer], shape: Shape) -> list[Layer]:
    """Assign the input columns of `shape` to the embedding layers. Category codes are nominal,
    so a CategoryEmbedding is prepended if `layers` lacks that layer."""
    if shape.levels and not any(isinstance(layer, CategoryEmbedding) for layer in layers):
        layers = [CategoryEmbedding(), *layers]

    def resolve_layer(layer: Layer) -> Layer:
        if isinstance(layer, CategoryEmbedding):
            return replace(layer, levels=shape.levels)
        if isinstance(layer, NumberEmbedding | Clip) and layer.columns is None:
            return replace(layer, columns=shape.count_columns("numbers"))  # type: ignore[type-var]
        return layer

    return list(map(resolve_layer, layers))


def resolve_image_layers(layers: list[Layer], scale: tuple[float, float] | None) -> list[Layer]:
    """Insert Flatten before the first layer requiring flat input, and Rescale for uint8 pixels."""
    if (index := _find_flatten_index(layers)) is not None:
        layers = [*layers[:index], Flatten(), *layers[index:]]
    if scale and not any(isinstance(layer, Rescale) for layer in layers):
        layers = [Rescale(mean=scale[0], std=scale[1]), *layers]
    return layers


def _find_flatten_index(layers: list[Layer]) -> int | None:
    for index, layer in enumerate(layers):
        if isinstance(layer, Flatten | GlobalAveragePool):
            break
        if not all(part.takes_pictures for part in (layer, *layer.sublayers)):
            return index
    return None


def requires_images(layers: Sequence[Layer]) -> bool:
    return any(layer.requires_images or requires_images(layer.sublayers) for layer in layers)


def get_input_shape(encoder: Encoder, target_encoding: bool) -> Shape:
    return compute_encoded_shape(encoder.shape, encoder.task) if target_encoding else encoder.shape


def check_base_learners(
    config: Config, declared: Config, encoder: Encoder, table_name: str
) -> dict[Key, str]:
    """Return variant and kernel ridge errors by key. `declared` is the unresolved `config`."""
    assert config.loss and config.layers
    problems: dict[Key, str] = {}
    names: set[str | None] = {MAIN, NEIGHBOURS, PROTOTYPES}
    pairs = zip(config.variants, declared.variants, strict=True)
    for index, (variant, declared_variant) in enumerate(pairs):
        prefix = ("ensemble", "variants", index)
        if variant.name and variant.name in names:
            problems[*prefix, "name"] = (
                f"is {variant.name!r}, which is already in use. Set a unique name."
            )
        names.add(variant.name)
        if variant.target_means and not encoder.shape.levels:
            problems[*prefix, "target_means"] = (
                f"requires a categorical column with over 8 levels, but {table_name} has none. "
                "Remove the setting."
            )
            continue
        pair = config.apply_variant(variant), declared.apply_variant(declared_variant)
        layer_problems = check_layers(*pair, encoder, table_name, variant.target_means)
        for key, problem in layer_problems.items():
            problems[*prefix, *key] = problem
    ensemble = config.ensemble
    if ensemble and ensemble.kernel_row_count and not supports_kernel_ridge(encoder, config.loss):
        problems["ensemble", NEIGHBOURS if ensemble.neighbours else PROTOTYPES] = (
            f"requires mse for regression, or categorical_crossentropy for up to {MAX_CLASSES} "
            "classes. Set it to 0."
        )
    return problems


def supports_kernel_ridge(encoder: Encoder, loss: Loss) -> bool:
    """Return True if kernel ridge, a least-squares method, supports the task and `loss`."""
    if encoder.task.class_count:
        return loss.link is Softmax and encoder.task.class_count <= MAX_CLASSES
    return isinstance(loss, MeanSquaredError) and encoder.task.link is Linear


def check_layers(
    config: Config,
    declared: Config,
    encoder: Encoder,
    table_name: str,
    target_encoding: bool = False,
) -> dict[Key, str]:
    """Return the mismatches between the resolved layers of `config` and the task, by config key.

    Layer indices in the result refer to `declared.layers`, which lacks the inserted layers.
    """
    assert config.layers
    declared_layers = declared.layers or []
    flatten_index = _find_flatten_index(declared_layers) if encoder.shape.is_image else None
    prefix_count = len(config.layers) - len(declared_layers) - (flatten_index is not None)

    def to_declared_index(key_part: str | int) -> str | int:
        if isinstance(key_part, str):
            return key_part
        index = key_part - prefix_count
        return max(index - (flatten_index is not None and index >= flatten_index), 0)

    problems = _find_layer_problems(config, encoder, table_name, target_encoding)
    return {tuple(map(to_declared_index, key)): problem for key, problem in problems.items()}


def _find_layer_problems(
    config: Config, encoder: Encoder, table_name: str, target_encoding: bool
) -> dict[Key, str]:
    assert config.layers and config.loss
    layers, loss, task = config.layers, config.loss, encoder.task
    try:
        shape = get_input_shape(encoder, target_encoding)
        width = summarize_layers(layers, shape)[-1].outputs
        check_flat_output(layers, shape)
    except LayerError as error:
        return {("layers", int(error.path.split(".")[1])): f": {error.problem}"}
    except InputError as error:
        return {("layers",): f": {error}"}

    last = next((link for link in (Softmax, Sigmoid) if isinstance(layers[-1], link)), Linear)
    last_key = ("layers", len(layers) - 1)
    head = last if loss.link is Linear else loss.link
    if advice := task.describe_mismatch(head, loss):
        if head is loss.link:
            return {("loss",): f"is {loss.name}, but {advice}, or set dataset.task."}
        return {last_key: f"is {last.name}, which is invalid for {task.name}. Remove the layer."}
    if last not in (Linear, head):
        return {last_key: f"is {last.name}, but {loss.name} requires {head.name}."}

    expected_width, description = task.get_output_width(head)
    if width == expected_width:
        return {}
    reason = f"{table_name} has {description}"
    if width == 1 and head is Softmax:
        reason = f"softmax over one unit always outputs 1, and {reason}"
    dense = [index for index, layer in enumerate(layers) if isinstance(layer, Dense)]
    if not dense:
        return {
            ("layers",): f"have {width} outputs, but {reason}. Add {expected_width} dense units."
        }
    key = ("layers", dense[-1], "units")
    return {key: f"is {width}, but {reason}. Set it to {expected_width}."}


def check_training_memory(config: Config, data: EncodedDataset) -> None:
    """Raise InputError if the estimated memory of all members exceeds the limit."""
    row_count, training = len(data.splits["train"]), config.training
    size = estimate_training_bytes(config.layers or [], data.encoder.shape, training, row_count)
    for variant in config.variants:
        shape = get_input_shape(data.encoder, variant.target_means)
        size += estimate_training_bytes(variant.layers, shape, training, row_count)
        if variant.target_means:  # each member stores a separate copy of the features
            size += len(data.features) * shape.size * data.features.itemsize
    if config.ensemble:
        size *= config.ensemble.folds
        size += MAX_KERNEL_THREADS * 4 * min(config.ensemble.kernel_row_count, row_count) ** 2
    advice = "Use fewer units, folds, prototypes or neighbours, or a smaller batch_size."
    if data.encoder.shape.is_image:
        advice = "Use fewer filters, units or folds, or a smaller dataset.size or batch_size."
    check_memory("Training", size, advice)


def build_model(
    config: Config, encoder: Encoder, seed: int, target_encoding: bool = False
) -> Model:
    """Return an untrained Model for a resolved, validated `config`."""
    config = copy.deepcopy(config)  # a Model binds its weights to the layers passed to it
    assert config.layers and config.loss
    model = Model(seed, config.training.precision)
    for layer in config.layers:
        model.add(layer)
    model.set(loss=config.loss, optimizer=config.optimizer, schedule=config.schedule)
    if not (encoder.task.link.outputs_probabilities or config.loss.accuracy):
        model.set(accuracy=RegressionAccuracy())  # even if the last layer is a sigmoid
    model.finalize(get_input_shape(encoder, target_encoding))
    return model
