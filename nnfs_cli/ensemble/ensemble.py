"""Trained members and the weighted mean of their outputs. A single network is one member."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nnfs_cli.engine import count_available_cores
from nnfs_cli.ensemble.duplicate_lookup import DuplicateLookup
from nnfs_cli.ensemble.trend import Trend
from nnfs_cli.model_selection.splitting import Fold
from nnfs_cli.nn.layers.base import Link
from nnfs_cli.nn.layers.stack import export_layers
from nnfs_cli.preprocessing.columns.exposure import split_offsets
from nnfs_cli.preprocessing.target_encoding import TargetEncoder
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.training.inference import SMALL_BATCH_ROWS
from nnfs_cli.training.model import Model
from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.onnx_graph import Graph

Result = TypeVar("Result")

MAIN, NEIGHBOURS, PROTOTYPES = "main", "neighbours", "prototypes"  # base learner names
BLOCK_OUTPUTS = 2**19  # per block, as there may be thousands of classes
ROW_STEP = 128
MAX_KERNEL_THREADS = 4  # each thread that fits a kernel ridge member allocates a rows x rows matrix
MAX_JOBS = 8  # concurrent jobs; each allocates arrays for every member
MAX_GROUP_LOGITS = 4096  # below this, call overhead exceeds the arithmetic


class HeldOut(NamedTuple):
    """A member's logits for the rows excluded from its training."""

    rows: np.ndarray
    logits: np.ndarray


class Calibration(NamedTuple):
    temperature: float = 1.0
    biases: np.ndarray = np.zeros(1)

    @classmethod
    def from_list(cls, parts: list["Calibration"], width: int) -> "Calibration":
        """Stack `parts` so that they broadcast over logits of shape (parts, rows, width)."""
        biases = np.empty((len(parts), 1, width))
        for index, part in enumerate(parts):
            biases[index] = part.biases
        temperatures: Any = np.array([part.temperature for part in parts])[:, None, None]
        return cls(temperatures, biases)

    def transform(self, logits: np.ndarray) -> np.ndarray:
        return np.divide(logits, self.temperature, dtype=np.float64) + self.biases


@dataclass(frozen=True)
class Member:
    """One model of an ensemble. Members share features and task; layers and losses may differ."""

    model: Model
    weight: float = 1.0
    calibration: Calibration = field(default_factory=Calibration)
    trend: Trend | None = None
    target_encoder: TargetEncoder | None = None
    base_learner: str = MAIN
    is_validation_only: bool = False  # predicts only held-out rows, as a proxy for a refit
    held_out: HeldOut | None = None  # not stored in the model file
    fold: Fold | None = None  # not stored in the model file
    offset_index: int | None = None  # see Encoder.offset_index

    @property
    def link(self) -> type[Link]:
        return self.model.loss.link

    def compute_logits(self, features: np.ndarray) -> np.ndarray:
        logits = self.model.logits(self.prepare_inputs(features))
        return self.add_offsets_and_trend(features, logits)

    def prepare_inputs(self, features: np.ndarray) -> np.ndarray:
        inputs, _ = split_offsets(features, self.offset_index)
        return self.target_encoder.transform(inputs) if self.target_encoder else inputs

    def add_offsets_and_trend(self, features: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Return the network's `logits` plus the offsets and trend computed from `features`."""
        _, offsets = split_offsets(features, self.offset_index)
        if offsets is not None:
            logits = logits + offsets
        return self.trend.add_trend(features, logits) if self.trend else logits

    def export(self, graph: Graph, features: str) -> str:
        """Add the member's operators to `graph`, up to and including its link function."""
        network, (temperature, biases) = self.model.network, self.calibration
        index = self.offset_index
        inputs = features if index is None else graph.slice_columns(features, 0, index)
        inputs = self.target_encoder.export(graph, inputs) if self.target_encoder else inputs
        logits = export_layers(graph, inputs, network.body)
        if index is not None:
            logits = graph("Add", logits, graph.slice_columns(features, index, index + 1))
        logits = graph.cast(logits, np.float64)
        logits = self.trend.export(graph, features, logits) if self.trend else logits
        calibrated = graph("Add", graph("Div", logits, temperature), biases)
        return export_layers(graph, calibrated, network.head)


class MemberLogits(NamedTuple):
    member: Member
    positions: np.ndarray | slice  # of the rows that `logits` belongs to
    logits: np.ndarray


@dataclass(frozen=True)
class Ensemble:
    task: Task
    members: list[Member]
    duplicate_lookup: DuplicateLookup | None = None

    @property
    def active_members(self) -> list[Member]:
        return [member for member in self.members if not member.is_validation_only]

    @property
    def blend_weights(self) -> dict[str, float]:
        """The normalized total weight of each base learner."""
        total, weights = sum(member.weight for member in self.active_members), dict[str, float]()
        for member in self.active_members:
            name = member.base_learner
            weights[name] = weights.get(name, 0) + member.weight / total
        return weights

    def predict_outputs(self, features: np.ndarray) -> np.ndarray:
        """Return a probability for each of `task.output_names`, or values in the target's units."""
        outputs = self.combine_logits(self.iter_logits(features), len(features))
        return self.apply_lookup(features, outputs)

    def apply_lookup(self, features: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        lookup = self.duplicate_lookup
        return lookup.adjust_outputs(features, outputs) if lookup else outputs

    def iter_logits(self, features: np.ndarray) -> Iterator[MemberLogits]:
        members = self.active_members
        if 0 < len(features) <= SMALL_BATCH_ROWS:
            inputs = [member.prepare_inputs(features) for member in members]
            all_logits = Model.compute_joint_logits([member.model for member in members], inputs)
            block = slice(0, len(features))
            for member, logits in zip(members, all_logits, strict=True):
                yield MemberLogits(member, block, member.add_offsets_and_trend(features, logits))
            return
        for member in members:
            for block in self._iter_blocks(len(features)):
                yield MemberLogits(member, block, member.compute_logits(features[block]))

    @cached_property
    def held_out_rows(self) -> np.ndarray:
        """The sorted indices of the rows that at least one member did not train on."""
        return np.unique(
            np.concatenate([held_out.rows for _, held_out in self._iter_held_out_members()])
        )

    def iter_held_out_logits(self) -> Iterator[MemberLogits]:
        """Yield the logits for `held_out_rows`, from the members that did not train on each row."""
        for member, (rows, logits) in self._iter_held_out_members():
            for block in self._iter_blocks(len(rows)):
                positions = np.searchsorted(self.held_out_rows, rows[block])
                yield MemberLogits(member, positions, logits[block])

    def predict_held_out_rows(self) -> np.ndarray:
        return self.combine_logits(self.iter_held_out_logits(), len(self.held_out_rows))

    def iter_perturbed_logits(
        self, features: np.ndarray, rows: np.ndarray
    ) -> Iterator[MemberLogits]:
        """Like `iter_held_out_logits`, for the held-out `rows` with modified `features`."""
        for member, held_out in self._iter_held_out_members():
            if len(positions := np.flatnonzero(np.isin(rows, held_out.rows))):
                # Pad to one of a few batch sizes, since a member records a tape for each size.
                step = min(2 ** (len(positions) - 1).bit_length(), ROW_STEP)
                padded = np.resize(positions, len(positions) + -len(positions) % step)
                logits = member.compute_logits(features[padded])
                yield MemberLogits(member, positions, logits[: len(positions)])

    def combine_logits(self, items: Iterable[MemberLogits], row_count: int) -> np.ndarray:
        """Return each row's weighted mean of the calibrated member outputs."""
        total, weights = self.task.allocate_outputs(row_count), np.zeros((row_count, 1))
        for group in _group_logits(items):
            members, positions = [item.member for item in group], group[0].positions
            subtotal, weight = total[positions], weights[positions]
            for member, part in zip(members, self._compute_weighted_outputs(group), strict=True):
                subtotal += part
                weight += member.weight
            total[positions], weights[positions] = subtotal, weight
        total /= weights
        return total

    def map_jobs(self, job: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        """Map `job` over `items` in threads, or serially if a layer may not be thread-safe."""
        if any(member.model.network.select_mode() != "replayed" for member in self.members):
            return list(map(job, items))
        with ThreadPoolExecutor(min(count_available_cores(), MAX_JOBS)) as pool:
            return list(pool.map(job, items))

    def export(self, graph: Graph, features: str) -> str:
        """Add `predict_outputs` to `graph` as ONNX operators."""
        weight, parts = sum(member.weight for member in self.active_members), []
        for member in self.active_members:
            linked, width = member.export(graph, features), member.model.network.outputs
            outputs = self.task.export_outputs(graph, linked, width)
            parts.append(graph("Mul", outputs, member.weight / weight))
        mean, first = graph("Sum", *parts), self.members[0]
        feature_count = first.model.network.inputs + (first.offset_index is not None)
        lookup = self.duplicate_lookup
        return lookup.export(graph, features, mean, feature_count) if lookup else mean

    def _compute_weighted_outputs(self, group: list[MemberLogits]) -> np.ndarray:
        """Return the weighted, calibrated outputs, of shape (members, rows, outputs)."""
        members, logits = [item.member for item in group], np.array([item.logits for item in group])
        if not np.isfinite(logits).all():
            invalid_count = np.count_nonzero(~np.isfinite(logits).all(axis=(0, 2)))
            raise InputError(
                f"The logits are NaN or infinite for {invalid_count:,} of {logits.shape[1]:,} rows "
                "in a batch. Check the features for outliers, or retrain with "
                "preprocess.features=robust."
            )
        count, row_count, width = logits.shape
        calibration = Calibration.from_list([member.calibration for member in members], width)
        linked = members[0].link.transform(calibration.transform(logits).reshape(-1, width))
        outputs = self.task.convert_outputs(linked)
        weights = np.array([member.weight for member in members], outputs.dtype)
        return weights[:, None, None] * outputs.reshape(count, row_count, outputs.shape[1])

    def _iter_blocks(self, row_count: int) -> Iterator[slice]:
        step = BLOCK_OUTPUTS // len(self.task.output_names) + 1
        return (slice(start, start + step) for start in range(0, row_count, step))

    def _iter_held_out_members(self) -> Iterator[tuple[Member, HeldOut]]:
        return ((member, member.held_out) for member in self.members if member.held_out)


def _group_logits(items: Iterable[MemberLogits]) -> Iterator[list[MemberLogits]]:
    """Group consecutive small `items` that have the same rows and link, for batched calls."""
    group: list[MemberLogits] = []
    group_key = None
    for item in items:
        member, positions, logits = item
        key = (positions, member.link, logits.shape) if isinstance(positions, slice) else None
        if group and (not key or key != group_key or len(group) * logits.size > MAX_GROUP_LOGITS):
            yield group
            group = []
        group.append(item)
        group_key = key
    if group:
        yield group
