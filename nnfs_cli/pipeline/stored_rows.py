"""Warn about config settings that store training rows in the model file."""

from collections.abc import Sequence

from nnfs_cli.config import Config
from nnfs_cli.ensemble.ensemble import NEIGHBOURS, PROTOTYPES, Ensemble
from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.nn.layers.radial_basis import RadialBasis
from nnfs_cli.utils.errors import warn


def warn_if_config_stores_rows(config: Config) -> None:
    stacks = [config.layers or [], *(variant.layers for variant in config.variants)]
    _warn_of_stored_rows(
        "model.safetensors can contain",
        has_neighbours=bool(config.ensemble and config.ensemble.neighbours),
        has_recall=bool(config.ensemble and config.ensemble.recall),
        has_radial_basis=any(map(_has_radial_basis, stacks)),
    )


def warn_if_ensemble_stores_rows(ensemble: Ensemble, file_name: str) -> None:
    declared = [m for m in ensemble.members if m.base_learner not in (NEIGHBOURS, PROTOTYPES)]
    _warn_of_stored_rows(
        f"{file_name} contains",
        has_neighbours=NEIGHBOURS in ensemble.blend_weights,
        has_recall=ensemble.duplicate_lookup is not None,
        has_radial_basis=any(_has_radial_basis(member.model.layers) for member in declared),
    )


def _has_radial_basis(layers: Sequence[Layer]) -> bool:
    return any(
        isinstance(layer, RadialBasis) or _has_radial_basis(layer.sublayers) for layer in layers
    )


def _warn_of_stored_rows(
    subject: str, *, has_neighbours: bool, has_recall: bool, has_radial_basis: bool
) -> None:
    contents = {
        "ensemble.neighbours": ("training rows", has_neighbours),
        "ensemble.recall": ("hashes and targets of training rows", has_recall),
        "the radial_basis layer": ("training rows", has_radial_basis),
    }
    for setting, (content, is_used) in contents.items():
        if is_used:
            warn(
                "training_rows_stored",
                f"Because of {setting}, {subject} {content}. Share the file only with "
                f"users authorized to access the data, or train without {setting}.",
            )
