"""The per-row data of a run.

rows.safetensors stores a mask of table rows for each split and fold, and the training rows' hashes.
held_out.safetensors stores each member's logits on its held-out rows.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnfs_cli.data.settings import SPLIT_NAMES
from nnfs_cli.ensemble.ensemble import Ensemble, HeldOut
from nnfs_cli.model_selection.splitting import Fold
from nnfs_cli.pipeline.plan import Plan
from nnfs_cli.store.migrations import pack_file, read_file
from nnfs_cli.store.run_directory import HELD_OUT, ROWS, RunDirectory, make_corrupt_error


class StoredRows(NamedTuple):
    """A run's row indices. `splits` and `folds` index `source_rows`, the rows with a target."""

    splits: dict[str, np.ndarray]
    folds: list[Fold]
    train_hashes: np.ndarray
    source_rows: np.ndarray


def pack_rows(plan: Plan) -> bytes:
    data, row_sets = plan.data, dict(plan.data.splits)
    for member, fold in enumerate(plan.folds):
        row_sets |= {f"{member}.train": fold.train, f"{member}.validation": fold.validation}
    masks = {name: np.zeros(data.source_rows[-1] + 1, bool) for name in row_sets}
    for name, rows in row_sets.items():
        masks[name][data.source_rows[rows]] = True
    hashes = {"train_hashes": data.row_hashes[data.splits["train"]]}
    return pack_file({"member_count": len(plan.folds)}, masks | hashes)


def read_rows(path: Path) -> StoredRows:
    description, arrays = read_file(path)
    if "member_count" not in description:
        raise make_corrupt_error(path)
    has_target = np.any([arrays[name] for name in SPLIT_NAMES], axis=0)

    def get_indices(name: str) -> np.ndarray:
        return np.flatnonzero(arrays[name][has_target])

    members = range(description["member_count"])
    folds = [Fold(get_indices(f"{i}.train"), get_indices(f"{i}.validation")) for i in members]
    splits = {name: get_indices(name) for name in SPLIT_NAMES}
    return StoredRows(splits, folds, arrays["train_hashes"], np.flatnonzero(has_target))


def pack_held_out_logits(ensemble: Ensemble) -> bytes:
    logits = (member.held_out.logits for member in ensemble.members if member.held_out)
    return pack_file({}, {f"{member}.logits": array for member, array in enumerate(logits)})


def restore_folds(
    directory: RunDirectory, ensemble: Ensemble, folds: list[Fold], features: np.ndarray
) -> Ensemble:
    """Return `ensemble` with each member's fold and held-out logits, which a model file omits.

    The file format lists members by base learner, then in the order of `folds`.
    """
    learner_count, remainder = divmod(len(ensemble.members), len(folds))
    if remainder:
        raise make_corrupt_error(directory.path / ROWS)
    member_folds = folds * learner_count
    if directory.capabilities.has_held_out_logits:
        held_out = read_held_out_logits(directory.path / HELD_OUT, member_folds)
    else:
        held_out = [
            HeldOut(fold.validation, member.compute_logits(features[fold.validation]))
            for member, fold in zip(ensemble.members, member_folds, strict=True)
        ]
    members = [
        replace(member, fold=fold, held_out=logits)
        for member, fold, logits in zip(ensemble.members, member_folds, held_out, strict=True)
    ]
    return replace(ensemble, members=members)


def read_held_out_logits(path: Path, folds: list[Fold]) -> list[HeldOut]:
    _, arrays = read_file(path)
    logits = [arrays.get(f"{member}.logits", np.zeros(0)) for member in range(len(folds))]
    if [len(array) for array in logits] != [len(fold.validation) for fold in folds]:
        raise make_corrupt_error(path)
    return [HeldOut(fold.validation, array) for fold, array in zip(folds, logits, strict=True)]
