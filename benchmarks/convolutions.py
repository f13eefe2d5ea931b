"""Convolutional training time against PyTorch (channels last, fused Adam) and JAX, in float32.

Each ratio is the faster peer's time divided by nnet's: medians of interleaved rounds, after one
warm-up round. Images are random, since their values do not affect the time. Use an idle machine.
"""

import argparse
import statistics
import time
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from torch import nn

from nnfs_cli import Adam, Examples, Layer, Model, Shape, Trainer, Training, summarize

CLASS_COUNT, LEARNING_RATE = 10, 0.001


@dataclass(frozen=True)
class Block:
    filters: int
    size: int = 3
    stride: int = 1
    padding: str = "same"
    batch_norm: bool = False
    pool: str | None = "max_pool"

    def get_layers(self):
        convolution = {key: getattr(self, key) for key in ("filters", "size", "stride", "padding")}
        following = [self.batch_norm and "batch_norm", "relu", self.pool]
        return [{"type": "conv2d", **convolution}, *filter(None, following)]

    def __str__(self):
        extras = [self.stride > 1 and "stride 2", self.padding == "valid" and "valid"]
        extras += [self.batch_norm and "norm", self.pool and self.pool.removesuffix("_pool")]
        return " ".join([f"{self.filters}@{self.size}", *filter(None, extras)])


@dataclass(frozen=True)
class Architecture:
    image_shape: tuple[int, int, int]
    blocks: list[Block]
    units: int  # of a hidden dense layer; with 0, global average pooling replaces it
    batch_size: int
    rows: int = 0

    def get_layers(self):
        dense = ["flatten", {"type": "dense", "units": self.units}, "relu"]
        head = [*(dense if self.units else ["global_average_pool"]), {"type": "dense", "units": 10}]
        return [*(layer for block in self.blocks for layer in block.get_layers()), *head]

    def build_model(self):
        model = Model()
        for layer in self.get_layers():
            model.add(layer)
        model.set(loss="categorical_crossentropy", optimizer=Adam(LEARNING_RATE))
        model.finalize(self.image_shape)
        return model

    def __str__(self):
        blocks, image_shape = ", ".join(map(str, self.blocks)), "x".join(map(str, self.image_shape))
        return f"{image_shape}: {blocks}, {self.units or 'global'}; batch {self.batch_size}"


STANDARD = Architecture((28, 28, 1), [Block(16), Block(32)], 128, 128, 60_000)


def sample_architectures(count, seed):
    rng = np.random.default_rng(seed)

    def pick_one(*choices):
        return choices[rng.integers(len(choices))]

    while count:
        side, filters, blocks = int(rng.integers(12, 65)), rng.uniform(8, 40), []
        for _ in range(rng.integers(1, 5)):
            stride, padding = pick_one(1, 1, 1, 2), pick_one("same", "same", "valid")
            pool = pick_one("max_pool", "max_pool", "average_pool", None) if stride == 1 else None
            width = round(filters / (unit := pick_one(1, 8))) * unit
            blocks.append(
                Block(width, pick_one(3, 3, 5), stride, padding, pick_one(False, True), pool)
            )
            filters *= rng.uniform(1, 2)
        settings = (
            (side, side, pick_one(1, 3)),
            blocks,
            pick_one(0, 50, 128),
            pick_one(16, 32, 64, 100, 256),
        )
        try:
            summarize(
                list(map(Layer.from_dict, Architecture(*settings).get_layers())),
                Shape.from_dimensions(settings[0]),
            )
        except ValueError:  # the feature maps are smaller than a kernel
            continue
        steps = 1e10 / Architecture(*settings).build_model().network.row_cost / settings[-1]
        yield Architecture(*settings, rows=settings[-1] * max(round(steps), 4))
        count -= 1


def make_nnet_epoch(architecture, x, y):
    trainer = Trainer(
        architecture.build_model(),
        Examples(x, y),
        None,
        Training(1000, batch_size=architecture.batch_size),
    )

    def run_epoch():
        start_epoch = trainer.epoch
        trainer.epoch_callback = lambda completed: completed == start_epoch
        while trainer.can_advance:
            trainer.train_slice()
        return trainer.history["train_loss"][-1]

    return run_epoch


def make_torch_epoch(architecture, x, y):
    torch.set_flush_denormal(True)
    layers = []
    for block in architecture.blocks:
        padding = block.size // 2 * (block.padding == "same")
        layers.append(nn.LazyConv2d(block.filters, block.size, block.stride, padding))
        layers += [nn.LazyBatchNorm2d()] * block.batch_norm + [nn.ReLU(inplace=True)]
        pools = {"max_pool": [nn.MaxPool2d(2)], "average_pool": [nn.AvgPool2d(2)], None: []}
        layers += pools[block.pool]
    dense = [nn.Flatten(), nn.LazyLinear(architecture.units), nn.ReLU(inplace=True)]
    layers += dense if architecture.units else [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    model = nn.Sequential(*layers, nn.LazyLinear(CLASS_COUNT))
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    model(x[:2].permute(0, 3, 1, 2))
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, eps=1e-7, fused=True)

    def run_epoch():
        losses = []
        for rows in torch.randperm(len(x)).split(architecture.batch_size):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x[rows].permute(0, 3, 1, 2)), y[rows])
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return np.mean(losses)

    return run_epoch


def make_jax_epoch(architecture, x, y):
    """Use a jitted step in a Python loop, since XLA's convolutions are slower inside `lax.scan`."""
    model, optimizer = architecture.build_model(), optax.adam(LEARNING_RATE, eps=1e-7)

    def compute_loss(tensors, x, y):
        for path, layer in model.network.layers_by_path.items():
            weights, biases = (tensors.get(f"{path}.{name}") for name in ("weights", "biases"))
            match layer.name:
                case "conv2d":
                    settings = (layer.stride,) * 2, layer.padding.upper()
                    order = "NHWC", "HWIO", "NHWC"
                    x = jax.lax.conv_general_dilated(x, weights, *settings, dimension_numbers=order)
                    x += biases
                case "batch_norm":
                    x = jax.nn.standardize(x, axis=(0, 1, 2)) * weights + biases
                case "max_pool" | "average_pool":
                    rows, height, width = len(x), x.shape[1] // 2, x.shape[2] // 2
                    x = x[:, : 2 * height, : 2 * width].reshape(rows, height, 2, width, 2, -1)
                    x = (x.max if layer.name == "max_pool" else x.mean)(axis=(2, 4))
                case "global_average_pool":
                    x = x.mean(axis=(1, 2))
                case "dense":
                    x = x.reshape(len(x), -1) @ weights + biases
                case "relu":
                    x = jax.nn.relu(x)
        return optax.softmax_cross_entropy_with_integer_labels(x, y).mean()

    @jax.jit
    def train_step(tensors, state, x, y):
        loss, gradients = jax.value_and_grad(compute_loss)(tensors, x, y)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(tensors, updates), state, loss

    tensors = {name: jnp.array(array) for name, array in model.tensors().items()}
    state, rng = optimizer.init(tensors), np.random.default_rng(0)

    def run_epoch():
        nonlocal tensors, state
        losses = []
        for rows in np.split(
            rng.permutation(len(x)), range(architecture.batch_size, len(x), architecture.batch_size)
        ):
            tensors, state, loss = train_step(tensors, state, x[rows], y[rows])
            losses.append(loss)
        return np.mean(losses)

    return run_epoch


def compare_speed(architecture, rounds):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((architecture.rows, *architecture.image_shape), np.float32)
    y = rng.integers(CLASS_COUNT, size=architecture.rows)
    factories = {"nnet": make_nnet_epoch, "PyTorch": make_torch_epoch, "JAX": make_jax_epoch}
    epochs = {name: make(architecture, x, y) for name, make in factories.items()}
    times, losses = {name: [] for name in epochs}, {}
    for _ in range(rounds + 1):
        for name, run_epoch in epochs.items():
            time.sleep(0.1)  # the previous library's threads may still be spinning
            start = time.perf_counter()
            losses[name] = run_epoch()
            times[name].append(time.perf_counter() - start)
    seconds = {name: statistics.median(durations[1:]) for name, durations in times.items()}
    ratio = min(seconds["PyTorch"], seconds["JAX"]) / seconds["nnet"]
    results = (f"{name} {seconds[name]:.2f} s (loss {losses[name]:.2f})" for name in epochs)
    print(f"{ratio:5.2f}x  {architecture}\n        {', '.join(results)}", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1, help="seeds the random architectures")
    options = parser.parse_args()
    compare_speed(STANDARD, options.rounds)
    ratios = [
        compare_speed(architecture, options.rounds)
        for architecture in sample_architectures(10, options.seed)
    ]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
