"""The base classes of layers.

x is the input and y the output, one row per sample. dx and dy are the gradients of the loss with
respect to x and y.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from nnfs_cli.engine import Array, Matrix
from nnfs_cli.nn.parameters import Parameter
from nnfs_cli.nn.settings_guard import freeze_settings, validate_setting_change
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.nn.workspace import Workspace
from nnfs_cli.utils.components import ComponentRegistry, get_setting_names, is_recordable
from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.nnfs_book_aliases import reject_single_array_call
from nnfs_cli.utils.onnx_graph import Graph

Gradients: TypeAlias = SimpleNamespace  # `grad.weights` is the gradient of `layer.weights`


class Layer(ComponentRegistry):
    """A layer written in NumPy.

    `forward(x, workspace)` returns y. `backward(x, y, dy, workspace)` fills
    `workspace.gradient(name)` for each parameter and returns dx. `export(graph, x)` adds the layer
    to an ONNX graph.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    mixes_rows: ClassVar[bool] = False  # whether a row's output depends on other rows of the batch
    takes_pictures: ClassVar[bool] = False  # x of the shape (rows, height, width, channels)
    requires_images: ClassVar[bool] = False
    bound: frozenset[str] = frozenset()  # the names of the parameters bound to a model
    settings_revision: ClassVar[int] = 0  # incremented to invalidate recorded forward passes

    def output_shape(self, shape: Shape) -> Shape:
        """Return the output shape for the input `shape`. Raise InputError if unsupported."""
        width = self.outputs(shape.require_numeric(self.label).size)
        return shape if width == shape.size else shape.with_dimensions(width)

    def parameters_for(self, shape: Shape) -> dict[str, Parameter]:
        """Declare the parameters for the input `shape`. Each becomes a layer attribute."""
        return self.parameters(shape.size)

    def outputs(self, inputs: int) -> int:
        """Return the output width. A simpler alternative to overriding `output_shape`."""
        return inputs

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        """Declare the parameters for an input width. A simpler alternative to `parameters_for`."""
        return {}

    def estimate_row_cost(self, shape: Shape) -> int:
        """Estimate the number of multiplications per row."""
        return sum(parameter.size for parameter in self.parameters_for(shape).values())

    @property
    def sublayers(self) -> Sequence["Layer"]:
        return ()

    @property
    def label(self) -> str:
        return vars(type(self)).get("name", type(self).__name__)

    def run_forward(self, workspace: Workspace) -> Matrix:
        x = workspace.x
        return self._validate_result(self.forward(x, workspace), self._get_y_shape(x), x)

    def run_backward(self, dy: Matrix, workspace: Workspace) -> Matrix:
        dx = self.backward(workspace.x, workspace.y, dy, workspace)
        dx_buffer = workspace.allocate_dx()
        return self._validate_result(dx, dx_buffer.shape, dy) if dx_buffer.size else dx_buffer

    def _get_y_shape(self, x: Matrix) -> tuple[int, ...]:
        return len(x), *self.output_shape(Shape.from_dimensions(x.shape[1:])).dimensions

    def _validate_result(self, result: Matrix, shape: tuple[int, ...], like: Matrix) -> Matrix:
        """Validate the shape of `result`, since kernels do not check array bounds."""
        if np.shape(result) != shape:
            raise InputError(
                f"{type(self).__name__} returned shape {np.shape(result)}, expected {shape}. "
                "A layer that changes the width must define `outputs`."
            )
        return np.ascontiguousarray(result, like.dtype)

    if TYPE_CHECKING:  # parameters become attributes only when the model is built

        def __getattr__(self, name: str) -> Array: ...

    def bind_parameters(self, arrays: dict[str, Any], input_shape: Shape) -> None:
        vars(self).update(arrays, bound=frozenset(arrays), _input_shape=input_shape)
        freeze_settings(self)

    def __setattr__(self, name: str, value: Any) -> None:
        is_setting, input_shape = name in get_setting_names(self), vars(self).get("_input_shape")
        if name in self.bound:  # `layer.weights = ...` writes to the model's buffer
            getattr(self, name)[...] = np.asarray(value)
        elif input_shape and is_setting:
            vars(self)[name] = validate_setting_change(self, name, value, input_shape)
            freeze_settings(self)
            Layer.settings_revision += 1
        elif input_shape or is_setting:
            super().__setattr__(name, value)
        else:  # possibly a parameter, which `finalize` checks once the input shape is set
            object.__setattr__(self, name, value)


class KernelLayer(Layer):
    """A layer that writes to output buffers: `forward(x, y)`, `backward(x, y, dy, dx, grad)`."""

    uses_work: ClassVar[bool] = False  # whether `forward` and `backward` also receive a Workspace

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in vars(cls).keys() & {"forward", "backward"}:
            setattr(cls, name, reject_single_array_call(vars(cls)[name]))

    def run_forward(self, workspace: Workspace) -> Matrix:
        y = workspace.array(*self._get_y_shape(workspace.x))
        self.forward(workspace.x, y, *([workspace] if self.uses_work else []))
        return y

    def run_backward(self, dy: Matrix, workspace: Workspace) -> Matrix:
        # Kernels accept an empty dx if no input gradient is required. NumPy code might not.
        dx = workspace.allocate_dx() if is_recordable(self) else workspace.array(*workspace.x.shape)
        grad = Gradients(**{name: workspace.gradient(name) for name in self.bound})
        arguments = [grad, workspace] if self.uses_work else [grad]
        self.backward(workspace.x, workspace.y, dy, dx, *arguments)
        return dx


class PictureLayer(KernelLayer):
    takes_pictures = requires_images = True


class Link(KernelLayer):
    """An output activation that can be fused into a loss: softmax, sigmoid, exp or identity."""

    outputs_probabilities: ClassVar[bool] = False

    @classmethod
    def transform(cls, logits: Matrix) -> Matrix:
        """Apply the activation in float64, so that probabilities do not round to 0 or 1."""
        x = np.ascontiguousarray(logits, np.float64)
        cls().forward(x, y := np.empty_like(x))
        return y

    @staticmethod
    def decode_outputs(y: Matrix, threshold: float | None = None) -> Array:
        """Convert the outputs `y` to predicted labels or values."""
        return y


def export_channels_first(graph: Graph, operator: str, x: str, *args: Any, **kwargs: Any) -> str:
    """Apply an ONNX `operator` that expects (rows, channels, height, width) to channels-last x."""
    y = graph(operator, graph("Transpose", x, perm=[0, 3, 1, 2]), *args, **kwargs)
    return graph("Transpose", y, perm=[0, 2, 3, 1])


def to_float32(values: Any) -> Array:
    """Convert to float32, because onnxruntime lacks float64 versions of most activations."""
    return np.asarray(values, np.float32)
