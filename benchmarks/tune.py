"""Effects of changes to the default model on its error, over many tables. No test target is read.

An out-of-fold score measures one fold's members, but the model averages all folds, which favours
diverse members. That gain is estimated from the members' disagreement on unlabeled test rows (the
ambiguity decomposition), and subtracted.

Changes are applied one at a time or, with `--together`, in a Hadamard design in which each run
applies half of them. Every run then informs every estimate, which reduces their variance.
"""

import argparse
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy.linalg import hadamard
from table_directories import build_config, list_tables, read_splits

from nnfs_cli.config import RawConfig
from nnfs_cli.ensemble.ensemble import MemberLogits
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan, plan_network, resolve_data_settings
from nnfs_cli.utils.components import to_dict

MAX_UNLABELED_ROWS = 2500
MAX_EFFECT = 0.15  # so that a table with near-zero error cannot dominate


def get_base_learners(config):
    return [config, *config["ensemble"]["variants"]]


def find_layers(learners, name):
    all_layers = (layer for learner in learners for layer in learner["layers"])
    return [layer for layer in all_layers if isinstance(layer, dict) and layer["type"] == name]


def remove_layers(name):
    def apply_change(config):
        for learner in get_base_learners(config):
            matches = find_layers([learner], name)
            learner["layers"] = [layer for layer in learner["layers"] if layer not in matches]

    return apply_change


def filter_variants(predicate):
    def apply_change(config):
        config["ensemble"]["variants"] = list(filter(predicate, config["ensemble"]["variants"]))

    return apply_change


def scale_setting(factor, key, get_sections):
    def apply_change(config):
        for section in get_sections(config):
            section[key] = type(section[key])(section[key] * factor)

    return apply_change


def replace_gate(config):
    config["layers"] = ["gelu" if layer == "gate" else layer for layer in config["layers"]]


def get_regularized(config):
    return config["ensemble"]["variants"][:1]


def get_regularized_optimizer(config):
    return [learner["optimizer"] for learner in get_regularized(config)]


def select_main_layers(name):
    return lambda config: find_layers([config], name)


def get_initializers(config):
    return [layer["init"] for layer in find_layers([config], "dense")[:-1]]


ABLATION = {
    "no prototypes": lambda config: config["ensemble"].update(prototypes=0),
    "no cautious base learner": filter_variants(lambda variant: variant["target_means"]),
    "no target encoding": filter_variants(lambda variant: not variant["target_means"]),
    "no piecewise-linear embedding": remove_layers("piecewise_linear_embedding"),
    "no periodic embedding": remove_layers("periodic_embedding"),
    "no learned scale": remove_layers("scale"),
    "no dropout": remove_layers("dropout"),
    "no L1 penalty": scale_setting(
        0, "weight_l1", lambda c: find_layers(get_base_learners(c), "dense")
    ),
    "GELU instead of SwiGLU": replace_gate,
    "no weight averaging": lambda config: config["training"].update(average_epochs=0),
    "only another seed": lambda config: config.update(seed=config["seed"] + 1),
}
SETTINGS = {
    "main: rate x 1.5": scale_setting(1.5, "learning_rate", lambda c: [c["optimizer"]]),
    "main: decay x 2": scale_setting(2, "weight_decay", lambda c: [c["optimizer"]]),
    "main: clip x 0.3": scale_setting(0.3, "clip_norm", lambda c: [c["optimizer"]]),
    "main: initial weights x 0.5": scale_setting(0.5, "std", get_initializers),
    "main: piecewise rate x 0.5": scale_setting(
        0.5, "learning_rate_factor", select_main_layers("piecewise_linear_embedding")
    ),
    "main: frequencies x 0.3": scale_setting(0.3, "std", select_main_layers("periodic_embedding")),
    "main: scale's rate x 2": scale_setting(2, "learning_rate_factor", select_main_layers("scale")),
    "main: no dropout": scale_setting(0, "rate", select_main_layers("dropout")),
    "cautious: rate x 0.5": scale_setting(0.5, "learning_rate", get_regularized_optimizer),
    "cautious: decay x 2": scale_setting(2, "weight_decay", get_regularized_optimizer),
    "cautious: epochs x 1.5": scale_setting(1.5, "epochs", get_regularized),
    "prototypes x 2": scale_setting(2, "prototypes", lambda c: [c["ensemble"]]),
    "batch x 0.5": scale_setting(0.5, "batch_size", lambda c: [c["training"]]),
    "warm-up x 0.3": scale_setting(0.3, "warmup", lambda c: [c["schedule"]]),
    "patience x 0.6": scale_setting(0.6, "patience", lambda c: [c["training"]["early_stopping"]]),
}
CHANGES = {"ablation": ABLATION, "settings": SETTINGS}


def compute_loss(y_pred, y_true):
    """Return squared error, 1 - ROC AUC or log loss. `y_true` may hold probabilities."""
    if y_pred.shape[1] == 1:
        return np.mean((y_pred - y_true) ** 2)
    if y_pred.shape[1] > 2:
        return -np.mean(np.sum(y_true * np.log(y_pred + 1e-7), axis=1))
    negatives, positives = y_true[np.argsort(y_pred[:, 1], kind="stable")].T.astype(float)
    concordant_pairs = positives @ (np.cumsum(negatives) - negatives / 2)
    return 1 - concordant_pairs / positives.sum() / negatives.sum()


def estimate_error(plan, unlabeled):
    ensemble = Fit(plan).run_to_completion().ensemble
    task, count = plan.data.encoder.task, len(plan.folds)
    rows = ensemble.held_out_rows
    y_true = task.inverse_transform(
        task.expand_targets(plan.data.targets[rows], len(task.output_names))
    )
    error = compute_loss(ensemble.predict_held_out_rows(), y_true)
    member_logits = [
        MemberLogits(member, slice(None), member.compute_logits(unlabeled))
        for member in ensemble.members
    ]
    by_fold = [
        ensemble.combine_logits(member_logits[fold::count], len(unlabeled)) for fold in range(count)
    ]
    mean = np.mean(by_fold, axis=0)
    member_loss = np.mean([compute_loss(y_pred, mean) for y_pred in by_fold])
    mean_loss = compute_loss(mean, mean)
    if task.class_count:
        return error - (member_loss - mean_loss) * min(error / member_loss, 1)
    return np.sqrt(error - member_loss)


def measure_table(options, runs, entry):
    """Return the log error and CPU seconds of each of `runs` on the table `entry`."""
    warnings.simplefilter("ignore")
    train, test = read_splits(entry)[0]
    base_plan = make_plan(RawConfig(build_config(entry) | {"preset": options.preset}), train)
    results = []
    unlabeled = base_plan.data.encoder.transform(test, is_new=False)[:MAX_UNLABELED_ROWS]
    for run in runs:
        config, start = to_dict(base_plan.config), time.process_time()
        for apply_change, is_applied in zip(CHANGES[options.changes].values(), run, strict=True):
            if is_applied:
                apply_change(config)
        raw_config = RawConfig(config)
        partial_config = resolve_data_settings(raw_config)
        plan = plan_network(raw_config, partial_config, base_plan.data, entry["table"])
        error = estimate_error(plan, unlabeled)
        results.append((np.log(error), time.process_time() - start))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--changes", choices=CHANGES, default="ablation")
    parser.add_argument("--together", action="store_true")
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()

    names = list(CHANGES[options.changes])
    runs = np.eye(len(names) + 1)[:, 1:]
    if options.together:
        runs = hadamard(2 ** len(names).bit_length())[:, 1 : len(names) + 1] < 0
    tables = [
        entry for directory in options.directories for entry in list_tables(directory, "tuning")
    ]
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        errors, seconds = np.array(list(pool.map(partial(measure_table, options, runs), tables))).T

    design = np.column_stack([np.ones(len(runs)), runs])
    effects = np.linalg.lstsq(design, errors)[0][1:]
    costs = np.linalg.lstsq(design, np.log(seconds.sum(axis=1)))[0][1:]
    print(f"{'':32}{'error':>8}{'±':>6}{'time':>8}   largest effect")
    for name, table_effects, cost in zip(names, effects, costs, strict=True):
        clipped = table_effects.clip(-MAX_EFFECT, MAX_EFFECT)
        index = np.abs(table_effects).argmax()
        largest = f"{tables[index]['table']} {np.expm1(table_effects[index]):+.0%}"
        print(
            f"{name:32}{np.expm1(clipped.mean()):+8.1%}{clipped.std() / len(clipped) ** 0.5:6.1%}"
            f"{np.expm1(cost):+8.0%}   {largest}"
        )


if __name__ == "__main__":
    main()
