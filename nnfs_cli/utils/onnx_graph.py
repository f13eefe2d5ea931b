"""The graph protocol for ONNX export. `interop.onnx` implements it."""

from typing import Any, Protocol

from numpy.typing import DTypeLike


class Graph(Protocol):
    """An ONNX graph builder. Values are referenced by name. Arrays and lists are constants."""

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add an ONNX node, and return its output."""

    def cast(self, x: str, dtype: DTypeLike) -> str: ...

    def slice_columns(self, matrix: str, start: int, stop: int) -> str: ...
