"""Trace the first training step of a config's network on selected rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnfs_cli.config import RawConfig
from nnfs_cli.engine import interpreted
from nnfs_cli.pipeline.member_fit import Detrended, MemberFit
from nnfs_cli.pipeline.plan import Plan, make_plan
from nnfs_cli.training.trace import Trace, trace_first_step
from nnfs_cli.utils.errors import InputError, format_count

MAX_ACTIVATIONS = 20_000_000  # in the layers' inputs and outputs, which are all stored


class TracedRows(NamedTuple):
    rows: list[int]  # table row numbers, from 1
    trace: Trace
    notes: list[str]


def trace_config(
    raw_config: RawConfig, row_count: int = 1, row_numbers: Sequence[int] = ()
) -> TracedRows:
    """Trace the table rows `row_numbers`, or else the first `row_count` training rows."""
    plan = make_plan(raw_config.with_value("sweep", None))
    member = plan.members[0]
    train = member.fold.train
    if row_numbers:
        rows = _find_row_indices(plan, row_numbers)
    else:
        rows = _select_first_rows(plan, train, row_count)
    fit = MemberFit(plan, member, Detrended.from_plan(plan, train), threads=1, cross_stopping=False)
    model = fit.member.model
    if len(rows) > (max_rows := max(MAX_ACTIVATIONS // model.network.activation_count, 1)):
        raise InputError(f"{len(rows):,} rows exceed the trace limit, {max_rows:,}. Reduce --rows.")
    # Normalize the sample weights over all training rows, not only the traced rows.
    loader = model.network.create_loader(fit.examples._replace(rows=train))
    loader = loader._replace(order=rows.astype(np.int64))
    with interpreted(member.config.training.mode == "interpreted"):
        trace = trace_first_step(model, loader, fit.trainer.timing)

    notes = ["x and t are the inputs and targets after preprocessing."]
    if plan.members[1:]:
        notes.append(f"This is the first of the ensemble's {len(plan.members)} networks.")
    if fit.trend:
        notes.append("t is the residual of the target from the fitted trend.")
    if held_out_count := int((~np.isin(rows, train)).sum()):
        notes.append(f"Training holds out {held_out_count} of these rows from this network.")
    return TracedRows((plan.data.source_rows[rows] + 1).tolist(), trace, notes)


def _select_first_rows(plan: Plan, train: np.ndarray, row_count: int) -> np.ndarray:
    rows = np.sort(train if plan.weights is None else train[plan.weights[train] > 0])
    if row_count > len(rows):
        raise InputError(
            f"--rows is {row_count:,}, but the network trains on {format_count(len(rows), 'row')}. "
            "Reduce --rows."
        )
    return rows[:row_count]


def _find_row_indices(plan: Plan, row_numbers: Sequence[int]) -> np.ndarray:
    numbers = plan.data.source_rows + 1
    matches = [np.flatnonzero(numbers == row) for row in row_numbers]
    for row, indices in zip(row_numbers, matches, strict=True):
        if not len(indices):
            raise InputError(
                f"--row {row} is not a usable row. Valid row numbers range from {numbers.min():,} "
                f"to {numbers.max():,}, except rows that `nnet check` reports as excluded."
            )
    return np.concatenate(matches)
