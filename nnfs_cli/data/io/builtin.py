"""The built-in datasets: six synthetic generators, and five files in `datasets/`."""

import dataclasses
from pathlib import Path

import numpy as np
import polars as pl

from nnfs_cli.data.limits import check_shape
from nnfs_cli.data.settings import BINARY_DATASETS, SYNTHETIC_DATASETS, Dataset
from nnfs_cli.data.table import Table

_DIRECTORY = Path(__file__).with_name("datasets")
_TARGETS = {
    "iris": "species",
    "wine": "cultivar",
    "breast_cancer": "diagnosis",
    "digits": "digit",
    "diabetes": "progression",
    "sine": "y",
    **dict.fromkeys(("spiral", "vertical", *BINARY_DATASETS), "class"),
}


def apply_builtin_defaults(dataset: Dataset) -> Dataset:
    """Return `dataset` with the built-in dataset's default target, task and size."""
    if dataset.type is None:
        return dataset
    dataset = dataclasses.replace(dataset, target=dataset.target or _TARGETS[dataset.type])
    if dataset.task is None and dataset.target == _TARGETS[str(dataset.type)]:
        dataset.task = "regression" if dataset.type in ("sine", "diabetes") else "classification"
    if dataset.type in SYNTHETIC_DATASETS:
        dataset.samples = dataset.samples or (1000 if dataset.type == "sine" else 100)
    if dataset.type in ("spiral", "vertical"):
        dataset.classes = dataset.classes or 3
    if dataset.type in BINARY_DATASETS and dataset.noise is None:
        dataset.noise = 0.1
    return dataset


def load_builtin(dataset: Dataset, seed: int) -> Table:
    dataset = apply_builtin_defaults(dataset)
    name, samples = str(dataset.type), dataset.samples or 1
    if name not in SYNTHETIC_DATASETS:
        return Table(pl.read_csv((_DIRECTORY / f"{name}.csv.gz").read_bytes()), name)
    classes = 2 if name in BINARY_DATASETS else dataset.classes or 1
    check_shape(name, samples * classes, 3)
    if name == "sine":
        x = np.arange(samples) / samples
        return Table(pl.DataFrame({"x": x, "y": np.sin(2 * np.pi * x)}), name, is_computed=True)
    labels, rng = np.repeat(np.arange(classes), samples), np.random.default_rng(seed)
    curves = {"spiral": _make_spiral, "moons": _make_moons, "circles": _make_circles}
    clusters = {"vertical": _make_vertical, "xor": _make_xor}
    points = (curves | clusters)[name](labels, rng)
    x1, x2 = rng.normal(points, dataset.noise) if dataset.noise else points
    return Table(pl.DataFrame({"x1": x1, "x2": x2, "class": labels}), name, is_computed=True)


def _make_spiral(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    radius = np.resize(np.linspace(0, 1, np.count_nonzero(labels == 0)), len(labels))
    angle = 4 * (labels + radius) + rng.normal(0, 0.2, len(labels))
    return radius * np.array([np.sin(2.5 * angle), np.cos(2.5 * angle)])


def _make_vertical(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.array([rng.normal(labels / 3, 0.1), rng.normal(0.5, 0.1, len(labels))])


def _make_xor(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate four clusters at (±0.5, ±0.5). The class is 1 where the two signs differ."""
    x1 = np.resize([-0.5, 0.5], len(labels))
    return np.array([x1, np.where(labels, -x1, x1)])


def _make_moons(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate two interleaving half circles."""
    angle = rng.uniform(0, np.pi, len(labels))
    x1, x2 = np.cos(angle), np.sin(angle)
    return np.where(labels, [1 - x1, 0.5 - x2], [x1, x2])


def _make_circles(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate two concentric circles. Class 1 has half the radius of class 0."""
    angle = rng.uniform(0, 2 * np.pi, len(labels))
    return (1 - labels / 2) * np.array([np.cos(angle), np.sin(angle)])
