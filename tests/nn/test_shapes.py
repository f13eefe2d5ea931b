import pytest

from nnfs_cli.nn import Block, CategoryEmbedding, Dense, Layer, LayerError, Shape, summarize

TABLE = Shape((Block("numbers", (2,)), Block("flags", (1,)), Block("codes", (2,), (3, 5))))
EMBEDDING = CategoryEmbedding([3, 5], size=4)


@pytest.mark.parametrize(
    "layer",
    [
        *("batch_norm", "layer_norm", "scale", "tanh", "softmax", "periodic_embedding"),
        Dense(5),
        Layer(),
        {"type": "dropout", "rate": 0.1},
        {"type": "residual", "layers": ["linear"]},
        {"type": "piecewise_linear_embedding", "columns": 4},
    ],
)
def test_layers_reject_category_codes_as_numeric_input(layer):
    layers = [Layer.from_dict(layer), EMBEDDING]
    with pytest.raises(LayerError, match="Insert category_embedding before") as refusal:
        summarize(layers, TABLE)
    assert refusal.value.path == "layers.0"
    assert len(summarize(layers, TABLE.size)) == 2


def test_codes_pass_through_number_embeddings_and_are_embedded_once():
    numbers = Layer.from_dict({"type": "periodic_embedding", "columns": 2, "size": 3})
    layers = [numbers, Layer.from_dict("linear"), EMBEDDING, Dense(1)]
    assert [layer.outputs for layer in summarize(layers, TABLE)] == [11, 11, 17, 1]
    with pytest.raises(LayerError, match=r"layers\.1: levels .* has no category codes"):
        summarize([EMBEDDING, EMBEDDING], TABLE)
