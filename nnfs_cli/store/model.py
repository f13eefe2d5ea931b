"""model.safetensors: a complete Predictor, independent of the other files of its run."""

from os import PathLike
from pathlib import Path

from nnfs_cli.calibration.conformal import ConformalIntervals, TimeReference
from nnfs_cli.data.settings import Dataset
from nnfs_cli.ensemble.duplicate_lookup import DuplicateLookup
from nnfs_cli.ensemble.ensemble import Calibration, Ensemble, Member
from nnfs_cli.ensemble.trend import Trend
from nnfs_cli.metrics.thresholds import ThresholdCurve
from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.preprocessing.target_encoding import TargetEncoder
from nnfs_cli.store.migrations import Description, Tensors, pack_file, read_file
from nnfs_cli.store.run_directory import MODEL, RECORD, RunDirectory
from nnfs_cli.store.serialization import deserialize, serialize
from nnfs_cli.training.model import Model
from nnfs_cli.utils import tensor_file
from nnfs_cli.utils.errors import InputError


def pack_predictor(predictor: Predictor) -> bytes:
    members, reference = predictor.ensemble.members, predictor.time_reference
    description = {
        "encoder": serialize(predictor.encoder),
        "members": [member.model.get_config() for member in members],
        "member_weights": [member.weight for member in members],
        "kinds": [member.base_learner for member in members],
        "stand_ins": [member.is_validation_only for member in members],
        "temperatures": [member.calibration.temperature for member in members],
        "clock": [reference.column, reference.last] if reference else None,
        "reading": serialize(predictor.read_options),
        "fingerprint": predictor.fingerprint,
    }
    intervals = serialize(predictor.intervals) or {}
    groups = {
        "spread": intervals.pop("spread", None),
        "margins": intervals,
        "recall": serialize(predictor.ensemble.duplicate_lookup),
        "tradeoff": serialize(predictor.threshold_curve),
    }
    if predictor.background is not None:
        groups["background"] = {"features": predictor.background}
    for index, member in enumerate(members):
        groups[f"{index}"] = member.model.tensors() | {"calibration": member.calibration.biases}
        groups[f"{index}.trend"] = serialize(member.trend)
        groups[f"{index}.means"] = serialize(member.target_encoder)
    tensors = tensor_file.join_groups({name: arrays for name, arrays in groups.items() if arrays})
    return pack_file(description, tensors)


def load(run: str | PathLike[str]) -> Predictor:
    """Load the Predictor from a run directory or a model file."""
    if (path := Path(run)).is_dir():
        if (path / RECORD).exists() and not (path / MODEL).exists():
            RunDirectory.open(path).check_finished()
        path /= MODEL
    description, tensors = read_file(path)
    if "members" not in description:
        raise InputError(f"{path}  is not a run's model. Open a bare Model with Model.load.")
    encoder, reference = deserialize(Encoder, description["encoder"]), description["clock"]
    indices = range(len(description["members"]))
    try:
        members = [_deserialize_member(description, tensors, index, encoder) for index in indices]
    except ValueError as error:  # such as a custom layer that is not registered
        raise InputError(f"{path}  {error}") from None
    if intervals := _get_group(tensors, "margins"):
        intervals = intervals | {"spread": _get_group(tensors, "spread")}
    lookup = deserialize(DuplicateLookup, _get_group(tensors, "recall"))
    return Predictor(
        encoder=encoder,
        ensemble=Ensemble(task=encoder.task, members=members, duplicate_lookup=lookup),
        read_options=deserialize(Dataset, description["reading"]),
        intervals=deserialize(ConformalIntervals, intervals),
        time_reference=TimeReference(column=reference[0], last=reference[1]) if reference else None,
        fingerprint=description["fingerprint"],
        threshold_curve=deserialize(ThresholdCurve, _get_group(tensors, "tradeoff")),
        background=tensors.get("background.features"),
    )


def _get_group(tensors: Tensors, name: str) -> Description | None:
    """Return the tensors of the optional group `name`, or None if it is absent."""
    return tensor_file.select_group(tensors, name) or None


def _deserialize_member(
    description: Description, tensors: Tensors, index: int, encoder: Encoder
) -> Member:
    return Member(
        model=Model.from_saved(
            description["members"][index], tensor_file.select_group(tensors, index)
        ),
        weight=description["member_weights"][index],
        calibration=Calibration(
            temperature=description["temperatures"][index], biases=tensors[f"{index}.calibration"]
        ),
        trend=deserialize(Trend, _get_group(tensors, f"{index}.trend")),
        target_encoder=deserialize(TargetEncoder, _get_group(tensors, f"{index}.means")),
        base_learner=description["kinds"][index],
        is_validation_only=description["stand_ins"][index],
        offset_index=encoder.offset_index,
    )
