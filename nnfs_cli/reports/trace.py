"""Format a traced training step as 80-column text, or as JSON."""

import json
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from nnfs_cli.reports.text import escape_controls
from nnfs_cli.training.trace import ComponentTrace, ParameterTrace, Trace
from nnfs_cli.utils.errors import InputError, format_count

LINE_WIDTH, LABEL_WIDTH, CELL_WIDTH = 80, 12, 11
MAX_AXIS_LENGTH = 6  # rows or columns of an array
MAX_JSON_NUMBERS = 10_000_000
LINK_SYMBOLS = {"exp": "m"}  # as in the losses' equations; other links output p


def format_trace(trace: Trace, rows: Sequence[int] = ()) -> str:
    """Format `trace` as text. `rows` are the source row numbers of the batch, if known."""
    count = len(trace.loss.y)
    row_text = f"{'rows' if count > 1 else 'row'} {', '.join(map(str, rows))}"
    batch = row_text if 0 < len(rows) <= 12 else format_count(count, "row")
    sections = {
        "1. Forward: x is a layer's input and y its output, one row an example": _format_forward,
        "2. Loss: t is the target, and dy the gradient of the loss by y": _format_loss,
        "3. Backward: each layer's dx is the dy of the layer before": _format_backward,
        "4. Update: w is a parameter and g its gradient": _format_update,
    }
    lines = textwrap.wrap(f"Step {trace.step:,}, on {batch}", LINE_WIDTH)
    for heading, format_section in sections.items():
        lines += ["", heading, "=" * len(heading), *format_section(trace)]
    return "\n".join(map(escape_controls, lines))


def _format_forward(trace: Trace, parent: str = "layers") -> Iterator[str]:
    for path in _get_child_paths(trace, parent):
        layer = trace.layers[path]
        yield from _format_heading(path, layer, layer.equation)
        yield from _format_array("x", layer.x, by_row=True)
        for name, parameter in _get_parameters(trace, path).items():
            yield from _format_array(name, parameter.before)
        if _get_child_paths(trace, path):
            yield from _format_forward(trace, path)
            yield from ["", f"{path}  {layer.name}, continued"]
        yield from _format_array("y", layer.y, by_row=True)


def _format_loss(trace: Trace) -> Iterator[str]:
    loss = trace.loss
    yield from _format_heading("loss", loss, loss.equation)
    if loss.link:
        yield from _wrap_text(
            f"The loss applies the {loss.link} itself, so y and dy come before it."
        )
    yield from _format_array("y", loss.y)
    if loss.link:
        yield from _format_array(LINK_SYMBOLS.get(loss.link, "p"), loss.outputs)
    yield from _format_array("t", loss.targets)
    if (loss.row_weights != 1).any():
        yield from _wrap_text("Each row's loss and dy are multiplied by its weight.")
        yield from _format_array("weight", loss.row_weights[:, None])
    yield from _format_array("loss", np.array([loss.value]))
    if loss.penalty:
        yield from _wrap_text("penalty = l1 sum(abs(w)) + l2 sum(w^2), added to the loss")
        yield from _format_array("penalty", np.array([loss.penalty]))
    yield from _wrap_text(loss.gradient_equation)
    yield from _format_array("dy", loss.dy)


def _format_backward(trace: Trace, parent: str = "layers") -> Iterator[str]:
    for path in reversed(_get_child_paths(trace, parent)):
        layer = trace.layers[path]
        if layer.dy is None:
            yield from ["", f"{path}  {layer.name}"]
            yield "  Skipped: no trainable parameters in or before this layer."
            continue
        yield from _format_heading(path, layer, layer.gradient_equation)
        yield from _format_array("dy", layer.dy, by_row=True)
        for name, parameter in _get_parameters(trace, path).items():
            yield from _format_array(f"d{name}", parameter.gradient)
        if _get_child_paths(trace, path):
            yield from _format_backward(trace, path)
            yield from ["", f"{path}  {layer.name}, continued"]
        if layer.dx is None:
            yield f"{'  dx':<{LABEL_WIDTH}}  not needed: no earlier layer is trainable"
        yield from _format_array("dx", layer.dx, by_row=True)


def _format_update(trace: Trace) -> Iterator[str]:
    yield from _format_heading("optimizer", trace.optimizer, trace.optimizer.equation)
    yield from _format_array("rate", np.array([trace.rate]))
    if not math.isclose(trace.rate, trace.optimizer.settings.get("learning_rate", trace.rate)):
        yield from _wrap_text(
            "The learning rate shown includes the schedule and decay at this step."
        )
    for name, parameter in trace.parameters.items():
        if parameter.gradient is None and np.array_equal(parameter.before, parameter.after):
            continue
        yield from ["", name]
        yield from _format_array("w before", parameter.before)
        if parameter.gradient is None:
            yield from _wrap_text("This buffer has no gradient: the forward pass updates it.")
        else:
            yield from _format_gradient(trace, parameter)
        yield from _format_array("change", parameter.after - parameter.before)
        yield from _format_array("w after", parameter.after)


def _format_gradient(trace: Trace, parameter: ParameterTrace) -> Iterator[str]:
    yield from _format_array("g", parameter.gradient)
    equations = []
    if parameter.l1 or parameter.l2:
        l1, l2 = parameter.l1, parameter.l2
        equations.append(f"g += l1 sign(w) + 2 l2 w, with l1 = {l1:g} and l2 = {l2:g}")
    if limit := trace.optimizer.settings.get("clip_norm"):
        equations.append(f"g *= min(1, {limit:g} / the global gradient norm)")
    if equations:
        yield from _wrap_text("; ".join(equations))
        yield from _format_array("g", parameter.full_gradient)
    if parameter.rate != trace.rate:
        yield from _format_array("layer rate", np.array([parameter.rate]))
    for name, state in parameter.state_after.items():
        if parameter.state_before[name].any():
            yield from _format_array(f"{name} before", parameter.state_before[name])
        yield from _format_array(name, state)


def _get_child_paths(trace: Trace, parent: str) -> list[str]:
    return [path for path in trace.layers if path.rpartition(".")[0] == parent]


def _get_parameters(trace: Trace, path: str) -> dict[str, ParameterTrace]:
    parts = ((name.rpartition("."), item) for name, item in trace.parameters.items())
    return {name: item for (owner, _, name), item in parts if owner == path}


def _format_heading(path: str, component: ComponentTrace, equation: str) -> Iterator[str]:
    """Yield a heading with the settings that occur in `equation`, and any label smoothing."""
    words = set(re.findall(r"\w+", equation))
    settings = [
        f"{name} = {value}"
        for name, value in component.settings.items()
        if isinstance(value, int | float) and (name in words or (value and path == "loss"))
    ]
    yield ""
    heading = f"{path}  {component.name}" + (f" ({', '.join(settings)})" if settings else "")
    yield from textwrap.wrap(heading, LINE_WIDTH, subsequent_indent="    ")
    yield from _wrap_text(equation)


def _wrap_text(text: str) -> Iterator[str]:
    for equation in text.replace("`", "").split("; "):
        yield from textwrap.wrap(
            equation, LINE_WIDTH, initial_indent="  ", subsequent_indent="    "
        )


def _format_array(label: str, values: np.ndarray | None, by_row: bool = False) -> Iterator[str]:
    """Yield the lines of `values`. Above 2 dimensions, show the first image's first channel."""
    if values is None:
        return
    values, summary = np.atleast_1d(values), ""
    if not values.size:
        yield f"{'  ' + label:<{LABEL_WIDTH}}  empty"
        return
    if values.ndim > 2 or max(values.shape) > MAX_AXIS_LENGTH:
        shape = " x ".join(f"{size:,}" for size in values.shape)
        summary = f"{shape} numbers, from {values.min() + 0:.4g} to {values.max() + 0:.4g}"
    if values.ndim > 2:
        plane = (1, 2) if by_row else (0, 1)
        index = [slice(None) if axis in plane else 0 for axis in range(values.ndim)]
        summary += f"; [{', '.join('0' if item == 0 else ':' for item in index)}] is"
        values = values[tuple(index)]
    matrix, label = np.atleast_2d(values), f"  {label}"
    if summary or len(label) > LABEL_WIDTH:
        yield from textwrap.wrap(
            f"{label:<{LABEL_WIDTH}}  {summary}", LINE_WIDTH, subsequent_indent=" " * 14
        )
        label = ""
    for row in _select_indices(len(matrix)):
        cells = (
            "..." if row is None or column is None else f"{matrix[row, column] + 0:.4g}"
            for column in _select_indices(matrix.shape[1])
        )
        yield f"{label:<{LABEL_WIDTH}}" + "".join(f" {cell:>{CELL_WIDTH - 1}}" for cell in cells)
        label = ""


def _select_indices(count: int) -> Sequence[int | None]:
    return range(count) if count <= MAX_AXIS_LENGTH else [0, 1, 2, None, count - 2, count - 1]


def format_trace_json(trace: Trace, rows: Sequence[int]) -> str:
    """Serialize `trace` at full precision, with null for non-finite numbers."""
    if (count := _count_numbers(trace)) > MAX_JSON_NUMBERS:
        raise InputError(
            f"This trace has {count:,} numbers, but the --json limit is {MAX_JSON_NUMBERS:,}. "
            "Use fewer rows or units, or trace_step in Python."
        )
    return json.dumps({"rows": list(rows), **_to_json_value(trace)}, default=str)


def _count_numbers(value: Any) -> int:
    value = vars(value) if is_dataclass(value) else value
    if isinstance(value, dict):
        return sum(map(_count_numbers, value.values()))
    return value.size if isinstance(value, np.ndarray) else 0


def _to_json_value(value: Any) -> Any:
    value = vars(value) if is_dataclass(value) else value
    if isinstance(value, dict):
        return {name: _to_json_value(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | float):
        return np.where(np.isfinite(value), value, np.array(None)).tolist()
    return value
