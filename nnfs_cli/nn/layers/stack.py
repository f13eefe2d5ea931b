"""Operations on a list of layers: forward and backward passes, shape inference, ONNX export."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnfs_cli.engine import Matrix
from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.nn.workspace import Workspace
from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.onnx_graph import Graph

MAX_PARAMETERS = 200_000_000


def forward(layers: Sequence[Layer], x: Matrix, workspace: Workspace) -> Matrix:
    """Run `layers` in order. Each layer's workspace saves its x and y for `backward`."""
    for index, layer in enumerate(layers):
        child = workspace.enter_child(index, x)
        child.y = x = layer.run_forward(child)
    return x


def backward(layers: Sequence[Layer], dy: Matrix, workspace: Workspace) -> Matrix:
    """Backpropagate through `layers`: each layer's dx is the dy of the previous layer."""
    for index, child in workspace.iterate_children_reversed(len(layers)):
        dy = layers[index].run_backward(dy, child)
    return dy


class LayerError(InputError):
    """Raised for an unsupported input shape. `path` is the layer's key, such as layers.2."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


def walk_layers(
    layers: Sequence[Layer], shape: Shape, path: str = "layers"
) -> Iterator[tuple[str, Layer, Shape]]:
    """Yield (dotted path, layer, input shape) for every layer, including nested ones."""
    for index, layer in enumerate(layers):
        try:
            output_shape = compute_output_shape([layer], shape)
        except InputError as error:
            raise LayerError(f"{path}.{index}", str(error)) from None
        yield f"{path}.{index}", layer, shape
        yield from walk_layers(layer.sublayers, shape, f"{path}.{index}")
        shape = output_shape


def compute_output_shape(layers: Sequence[Layer], shape: Shape) -> Shape:
    for layer in layers:
        if shape.is_image and not layer.takes_pictures:
            raise InputError(
                f"{layer.label} requires flat rows, got images of {shape}. Insert flatten first."
            )
        if layer.requires_images and not shape.is_image:
            raise InputError(
                f"{layer.label} requires images (rows x height x width x channels), got flat "
                f"rows of {shape} values. Use image data, and move the layer before flatten/dense."
            )
        shape = layer.output_shape(shape)
    return shape


class LayerSummary(NamedTuple):
    name: str
    outputs: int
    parameters: int


def summarize_layers(layers: Sequence[Layer], shape: int | Shape) -> list[LayerSummary]:
    """Return each top-level layer's width and parameter count, without allocating weights."""
    shape, summaries = Shape.from_dimensions(shape), []
    list(walk_layers(layers, shape))  # raises LayerError with the path of an invalid layer
    for layer in layers:
        size = 0
        for _, sublayer, input_shape in walk_layers([layer], shape):
            size += sum(p.size for p in sublayer.parameters_for(input_shape).values() if p.trained)
        shape = layer.output_shape(shape)
        summaries.append(LayerSummary(layer.label, shape.size, size))
    if (total := sum(summary.parameters for summary in summaries)) > MAX_PARAMETERS:
        raise InputError(
            f"the network has {total:,} parameters, above the limit of {MAX_PARAMETERS:,}. "
            "Use fewer units."
        )
    return summaries


def export_layers(graph: Graph, x: str, layers: Sequence[Layer]) -> str:
    """Add `layers` to `graph` in inference mode. Each layer class must define `export` itself."""
    for layer in layers:
        if not (export := vars(type(layer)).get("export")):
            raise InputError(
                f"{type(layer).__name__} has no ONNX export. Define export(self, graph, x)."
            )
        x = export(layer, graph, x)
    return x
