"""The built-in layers. An import here registers a layer for configs, `nnfs_cli` and the tests."""

# ruff: noqa: F401
from nnfs_cli.nn.layers.activations import (
    ELU,
    GELU,
    SELU,
    Activation,
    Exp,
    LeakyReLU,
    Linear,
    LogSoftplus,
    Mish,
    ReLU,
    Sigmoid,
    SiLU,
    Softplus,
    Tanh,
)
from nnfs_cli.nn.layers.augmentation import RandomFlip, RandomShift
from nnfs_cli.nn.layers.base import KernelLayer, Layer, Link
from nnfs_cli.nn.layers.category_embedding import CategoryEmbedding
from nnfs_cli.nn.layers.clip import Clip
from nnfs_cli.nn.layers.convolution import Conv2D
from nnfs_cli.nn.layers.dense import Dense
from nnfs_cli.nn.layers.dropout import Dropout
from nnfs_cli.nn.layers.gate import Gate
from nnfs_cli.nn.layers.initializers import FromData, Glorot, He, Initializer, Normal, Uniform
from nnfs_cli.nn.layers.normalization import BatchNorm, LayerNorm
from nnfs_cli.nn.layers.number_embeddings import (
    NumberEmbedding,
    PeriodicEmbedding,
    PiecewiseLinearEmbedding,
)
from nnfs_cli.nn.layers.pixels import Flatten, Rescale
from nnfs_cli.nn.layers.pooling import AveragePool, GlobalAveragePool, MaxPool
from nnfs_cli.nn.layers.radial_basis import RadialBasis
from nnfs_cli.nn.layers.residual import Residual
from nnfs_cli.nn.layers.scale import Scale
from nnfs_cli.nn.layers.softmax import Softmax
from nnfs_cli.nn.layers.stack import LayerError, LayerSummary, export_layers
