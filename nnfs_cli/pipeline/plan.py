"""Build the training plan: the resolved config, the encoded data and each member's fold."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnfs_cli.config import Config, Key, RawConfig
from nnfs_cli.data.io.files import load_dataset
from nnfs_cli.data.table import Table
from nnfs_cli.engine import count_available_cores, count_performance_cores
from nnfs_cli.ensemble.ensemble import MAIN
from nnfs_cli.metrics.thresholds import ThresholdGoal
from nnfs_cli.model_selection.splitting import Fold, Splitter
from nnfs_cli.nn.data_loader import Examples, compute_class_weights
from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.nn.losses import Loss
from nnfs_cli.pipeline import layer_resolution
from nnfs_cli.pipeline.image_presets import build_image_preset
from nnfs_cli.pipeline.link_selection import select_link
from nnfs_cli.pipeline.preparation import prepare_dataset
from nnfs_cli.pipeline.presets import DATA_DEFAULTS, build_table_preset
from nnfs_cli.pipeline.snapshots import check_snapshots
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.preprocessing.image_encoder import ImageEncoder
from nnfs_cli.training.model import Model
from nnfs_cli.utils.errors import suggest_choice

DEFAULT_PRESET = "balanced"
TIME_BLOCKS_PER_MEMBER, MIN_TIME_FOLDS = 4, 3


@dataclass(frozen=True)
class MemberPlan:
    config: Config  # with this member's layers, loss, optimizer, schedule and training
    fold: Fold
    seed: int
    is_validation_only: bool = False
    base_learner: str = MAIN
    has_target_encoding: bool = False

    def create_model(self, encoder: Encoder, threads: int | None = None) -> Model:
        model = layer_resolution.build_model(
            self.config, encoder, self.seed, self.has_target_encoding
        )
        model.threads = threads
        return model


@dataclass(frozen=True)
class Plan:
    config: Config  # fully resolved
    data: EncodedDataset
    base_learners: list[list[MemberPlan]]  # one member per fold; excludes kernel ridge regression
    weights: np.ndarray | None  # sample weight times class weight or exposure weight
    preset: str | None  # None if the config declares its layers

    @property
    def members(self) -> list[MemberPlan]:
        return [member for learner in self.base_learners for member in learner]

    @property
    def folds(self) -> list[Fold]:
        """One fold per member. A single network has one: the train and validation splits."""
        return [member.fold for member in self.base_learners[0]]

    @property
    def validation_outliers(self) -> np.ndarray:
        """Rows included in the validation score, but excluded from every fold and every fit."""
        held_out = np.concatenate([fold.validation for fold in self.folds])
        rows, splitter = np.setdiff1d(self.data.splits["validation"], held_out), self.data.splitter
        if len(rows) and self.config.ensemble and splitter.strategy == "time":
            return rows[splitter.keys[rows] >= splitter.keys[held_out].min()]  # as in the folds
        return rows

    def select_examples(self, rows: np.ndarray) -> Examples:
        return Examples(self.data.inputs, self.data.rates, self.weights, rows)


def make_plan(
    raw_config: RawConfig, table: Table | None = None, splits: dict[str, np.ndarray] | None = None
) -> Plan:
    """Build a Plan. `table` and `splits` are derived from `raw_config` if they are None."""
    partial = resolve_data_settings(raw_config, table is not None and table.has_images)
    if table is None:
        table = load_dataset(partial.dataset, partial.split, partial.seed)
        if table.has_images:  # known only after reading; the table preset does not apply
            partial = resolve_data_settings(raw_config, has_images=True)
    return plan_network(raw_config, partial, prepare_data(partial, table, splits), table.name)


def prepare_data(
    partial: Config, table: Table, splits: dict[str, np.ndarray] | None = None
) -> EncodedDataset:
    """Split and encode `table`, without class weights, which `plan_network` adds."""
    data = prepare_dataset(
        table,
        partial.dataset,
        partial.split,
        partial.preprocess,
        partial.seed,
        pool=partial.ensemble is not None,
        splits=splits,
        dtype=partial.training.precision,
        hints=partial.task_hints,
    )
    has_fixed_link = partial.layers or partial.loss or table.has_images
    if not has_fixed_link and partial.preprocess.target == "standard":
        data = select_link(data, table)
    return data


def resolve_data_settings(raw_config: RawConfig, has_images: bool = False) -> Config:
    """Return the partial config, with the preset defaults that data preparation depends on."""
    partial = raw_config.to_partial_config()
    if partial.layers and partial.preset:
        problem = f"is {partial.preset}, which conflicts with `layers`. Remove either key."
        raise raw_config.make_error({("preset",): problem})
    is_digit_table = partial.dataset.type == "digits" and not partial.dataset.requires_images
    if is_digit_table and layer_resolution.requires_images(partial.layers or []):
        partial = replace(partial, dataset=replace(partial.dataset, channels=1))
    if partial.dataset.exposure and not partial.loss:
        raw_config = raw_config.with_value("loss", "poisson")
        partial = replace(partial, loss=Loss.from_dict("poisson"))
    if partial.loss and partial.dataset.exposure and not partial.task_hints.power:
        problem = f"is {partial.loss.name}, but an exposure requires poisson, gamma or tweedie."
        raise raw_config.make_error({("loss",): problem})
    if partial.loss and partial.task_hints.power and partial.preprocess.target == "log":
        problem = f"is log, but {partial.loss.name} already applies a log link. Remove the key."
        raise raw_config.make_error({("preprocess", "target"): problem})
    if partial.layers or has_images:
        return partial
    return raw_config.with_defaults(DATA_DEFAULTS).to_partial_config()


def plan_network(
    raw_config: RawConfig, partial: Config, data: EncodedDataset, table_name: str
) -> Plan:
    """Build a Plan from `partial`, the result of `resolve_data_settings(raw_config)`.
    `data` may come from any config with the same data settings."""
    preset = None if partial.layers else partial.preset or DEFAULT_PRESET
    if preset:
        defaults = _build_preset_defaults(preset, data, partial, raw_config)
    else:
        loss = data.encoder.task.select_default_loss(partial.layers or [])
        defaults = {"loss": loss, "optimizer": "adam"}
    raw_config = raw_config.with_defaults(defaults)
    declared = raw_config.to_config()
    config = _resolve_config(declared, data)
    problems = layer_resolution.check_layers(config, declared, data.encoder, table_name)
    problems |= _check_class_weights(config, data) | _check_threshold(config, data)
    problems |= _check_column_settings(config, data.encoder)
    if not problems:
        problems = layer_resolution.check_base_learners(config, declared, data.encoder, table_name)
    if problems:
        raise raw_config.make_error(problems)
    layer_resolution.check_training_memory(config, data)
    if problems := check_snapshots(config, data.encoder):
        raise raw_config.make_error(problems)
    if (class_weights := _compute_class_weights(config, data)) is not None:
        task = replace(data.encoder.task, class_weights=class_weights.tolist())
        data = replace(data, encoder=replace(data.encoder, task=task))
    return plan_members(config, data, _draw_folds(config, data), preset)


def plan_members(
    config: Config, data: EncodedDataset, folds: list[Fold], preset: str | None
) -> Plan:
    """Build a Plan with one member per base learner and fold, from a resolved `config`."""
    has_refits = not all(len(fold.validation) for fold in folds)
    seeds = itertools.count(config.seed, 2**32)

    def plan_learner(learner: Config, name: str, target_encoding: bool) -> list[MemberPlan]:
        return [
            MemberPlan(
                learner,
                fold,
                next(seeds),
                has_refits and len(fold.validation) > 0,
                name,
                target_encoding,
            )
            for fold in folds
        ]

    learners = [plan_learner(config, MAIN, False)]
    for number, variant in enumerate(config.variants, 1):
        name = variant.name or f"variant {number}"
        learners.append(plan_learner(config.apply_variant(variant), name, variant.target_means))
    class_weights, weights = _compute_class_weights(config, data), data.rate_weights
    if class_weights is not None:
        weights = class_weights[data.targets[:, 0].astype(np.int64)] * data.get_weights(slice(None))
    return Plan(config, data, learners, weights, preset)


def _build_preset_defaults(
    preset: str, data: EncodedDataset, partial: Config, raw_config: RawConfig
) -> dict[str, Any]:
    if isinstance(data.encoder, ImageEncoder):
        defaults = _build_image_defaults(preset, data)
    else:
        defaults = _build_table_defaults(preset, data, partial, raw_config)
    if not partial.ensemble and not len(data.splits["validation"]):
        defaults["training"]["early_stopping"] = None
    return defaults


def _build_table_defaults(
    preset: str, data: EncodedDataset, partial: Config, raw_config: RawConfig
) -> dict[str, Any]:
    defaults: dict[str, Any] = DATA_DEFAULTS | build_table_preset(preset, data, partial)
    for variant in defaults["ensemble"]["variants"]:  # user settings apply to every variant
        fallback = {"optimizer": variant["optimizer"], "training": {"epochs": variant["epochs"]}}
        merged = raw_config.with_defaults(fallback).data
        variant |= {"optimizer": merged["optimizer"], "epochs": merged["training"]["epochs"]}
    if "neighbours" in (raw_config.data.get("ensemble") or {}):  # even 0 overrides prototypes
        defaults["ensemble"]["prototypes"] = 0
    max_folds = max(Splitter.count_max_folds(*_get_fold_pool(data)), 2)
    if data.splitter.strategy == "time":  # each fold requires two members
        max_folds = min(max_folds, max(defaults["ensemble"]["folds"] // 2, MIN_TIME_FOLDS))
    defaults["ensemble"]["folds"] = min(defaults["ensemble"]["folds"], max_folds)
    return defaults


def _build_image_defaults(preset: str, data: EncodedDataset) -> dict[str, Any]:
    task, shape = data.encoder.task, data.encoder.shape
    output_count = task.get_output_width(task.link)[0]
    defaults = build_image_preset(preset, len(data.splits["train"]), shape, output_count)
    if not task.class_count:
        defaults["loss"] = task.loss
    return defaults


def _resolve_config(config: Config, data: EncodedDataset) -> Config:
    def resolve_stack(layers: list[Layer], target_encoding: bool = False) -> list[Layer]:
        if isinstance(data.encoder, ImageEncoder):
            return layer_resolution.resolve_image_layers(layers, data.encoder.column.scale)
        shape = layer_resolution.get_input_shape(data.encoder, target_encoding)
        return layer_resolution.resolve_table_layers(layers, shape)

    variants = [replace(v, layers=resolve_stack(v.layers, v.target_means)) for v in config.variants]
    cores = count_available_cores() if config.ensemble else count_performance_cores()
    return replace(
        config,
        ensemble=config.ensemble and replace(config.ensemble, variants=variants),
        dataset=data.dataset,
        split=data.split,
        preset=None,
        layers=resolve_stack(config.layers or []),
        # The thread count affects rounding, so it is stored for reruns and resumed runs.
        training=replace(config.training, threads=config.training.threads or cores),
    )


def _get_fold_pool(data: EncodedDataset) -> tuple[Splitter, np.ndarray]:
    """Return the splitter and the row indices from which an ensemble's folds are drawn."""
    splitter, rows = data.splitter, data.splits["train"]
    if splitter.count_max_folds(rows) < 2:  # too few groups or times; the test split is unaffected
        splitter = Splitter("random", np.zeros(len(data.targets), np.int16))
    return splitter, rows


def _draw_folds(config: Config, data: EncodedDataset) -> list[Fold]:
    if not config.ensemble:
        validation = data.splits["validation"]
        inliers = np.setdiff1d(validation, data.outlier_rows)
        return [Fold(data.splits["train"], inliers if len(inliers) else validation)]
    splitter, rows = _get_fold_pool(data)
    fold_count = config.ensemble.folds
    if splitter.strategy != "time":
        return splitter.draw_folds(rows, fold_count, config.seed, "ensemble.folds")
    # Expanding-window cross-validation on the last blocks, so each fold trains on most rows. These
    # folds determine the best epoch and residuals. The model is one refit on all rows per fold.
    block_count = min(TIME_BLOCKS_PER_MEMBER * fold_count, splitter.count_max_folds(rows))
    folds = splitter.draw_folds(rows, max(block_count, fold_count), config.seed, "ensemble.folds")
    return folds[-fold_count:] + [Fold(rows, rows[:0])] * fold_count


def _check_column_settings(config: Config, encoder: Encoder) -> dict[Key, str]:
    if encoder.supports_column_inspection:
        return {}
    settings: dict[Key, Any] = {("preprocess", "trend"): config.preprocess.trend}
    for name in ("prototypes", "neighbours", "recall"):
        settings["ensemble", name] = config.ensemble and getattr(config.ensemble, name)
    return {
        key: "requires tabular data, not images. Remove the key."
        for key, is_set in settings.items()
        if is_set
    }


def _check_threshold(config: Config, data: EncodedDataset) -> dict[Key, str]:
    if config.threshold is None:
        return {}
    goal = ThresholdGoal.from_config(config.threshold)
    problem = data.encoder.task.describe_threshold_error(goal)
    if goal.criterion != "probability" and not (config.ensemble or len(data.splits["validation"])):
        problem = problem or "requires held-out rows. Set split.validation or `ensemble`."
    return {("threshold",): problem} if problem else {}


def _check_class_weights(config: Config, data: EncodedDataset) -> dict[Key, str]:
    key, weights = ("training", "class_weights"), config.training.class_weights
    task, names = data.encoder.task, data.encoder.task.output_names
    if weights and not task.class_count:
        return {key: f"requires classes, but the task is {task.name}. Remove the setting."}
    unknown = [name for name in weights if name not in names] if isinstance(weights, dict) else []
    return {(*key, name): f"is not a class. {suggest_choice(name, names)}" for name in unknown}


def _compute_class_weights(config: Config, data: EncodedDataset) -> np.ndarray | None:
    if not (weights := config.training.class_weights):
        return None
    names, train = data.encoder.task.output_names, data.splits["train"]
    labels = data.targets[train, 0].astype(np.int64)
    counts = np.bincount(labels, data.get_weights(train), len(names))
    by_index = weights if weights == "balanced" else {names.index(n): w for n, w in weights.items()}
    return compute_class_weights(by_index, counts)
