"""Build an image table from a directory, a file or a Python value."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from nnfs_cli.data.io.frames import is_pandas, to_series
from nnfs_cli.data.io.header import ReadHints
from nnfs_cli.data.io.images import SUFFIXES, arrays, directories, pixels
from nnfs_cli.data.io.images.arrays import LABEL, ImageSet
from nnfs_cli.data.io.images.pixels import ImageShape
from nnfs_cli.data.settings import SPLIT_NAMES, Dataset
from nnfs_cli.data.table import FILE, IMAGE, Table
from nnfs_cli.utils.errors import InputError, quote_values

CHUNK_BYTES = 2**24
SUPPORTED_INPUTS = "a PNG or JPEG file, a directory of them, IDX files or an .npz of images"
_LABEL_NAMES = ("y", "label", "labels", "target", "targets", "class", "classes")


def read_labeled_images(path: Path, dataset: Dataset, hints: ReadHints) -> Table | None:
    """Read images and labels, with predefined splits as `parts`. Return None for a tabular .npz."""
    if image_sets := _read_image_sets(path, dataset):
        return _join_image_sets(path, image_sets, dataset, hints)
    if path.suffix.lower() == ".npz" and path.is_file():
        return None
    if not path.is_dir():
        raise InputError(
            f"{path}  is a single unlabeled image. Pass a directory with one subdirectory "
            "per class."
        )
    splits = directories.group_by_split(path, _require_image_files(path))
    names = [name for files in splits.values() for name in files]
    paths = [os.path.join(path, name) for name in names]
    has_shape = dataset.size and dataset.channels
    shapes = [] if has_shape else directories.sample_shapes(paths[: len(splits["train"])])
    labels = _to_string_series([label for files in splits.values() for label in files.values()])
    images = directories.read_images(paths, ImageShape.from_dataset(dataset, shapes))
    columns = _rename_label_column({LABEL: labels}, dataset)
    table = build_image_table(str(path), images, _to_string_series(names), columns)
    return _add_parts(table, {split: len(files) for split, files in splits.items()})


def read_unlabeled_images(path: Path, dataset: Dataset, pixel_scale: int | None) -> Iterator[Table]:
    """Yield all images under `path` in chunks. `dataset` must set `size` and `channels`."""
    shape = ImageShape.from_dataset(dataset, [])
    if image_sets := _read_image_sets(path, dataset):
        for image_set in image_sets.values():
            yield convert_image_set(image_set, shape, pixel_scale)
        return
    paths = [str(path)]
    if path.is_dir():
        paths = [os.path.join(path, name) for name in _require_image_files(path)]
    chunk_size = CHUNK_BYTES // int(np.prod(shape)) + 1
    for start in range(0, len(paths), chunk_size):
        chunk_paths = paths[start : start + chunk_size]
        images = directories.read_images(chunk_paths, shape)
        yield build_image_table(str(path), images, _to_string_series(chunk_paths))


def convert_python_images(data: Any, dimensions: tuple[int, ...], pixel_scale: int | None) -> Table:
    """Convert a path, a Pillow image, an array or a list of these types to an image table."""
    shape = ImageShape(*dimensions)
    if isinstance(data, pl.DataFrame) and Table(data).has_images:
        data = data[IMAGE].to_numpy()
    if isinstance(data, Table | pl.DataFrame | Mapping) or is_pandas(data, "DataFrame"):
        raise InputError(
            f"This model requires images, got a table ({type(data).__name__}). Pass an array or a "
            "path."
        )
    is_list = isinstance(data, list | tuple) and all(map(_is_image_input, data))
    items = data if is_list else [data]
    tables = [table for item in items for table in _convert_item(item, shape, pixel_scale)]
    if len(tables) == 1:
        return tables[0]
    frames = [table.frame.select(FILE, IMAGE) for table in tables]
    if not frames:
        return convert_image_set(ImageSet("the list", shape.allocate_images(0), {}), shape)
    return Table(pl.concat(frames), "the images")


def _is_image_input(item: Any) -> bool:
    """Return True if `item` is an image input, and False if it is a single row of pixels."""
    if isinstance(item, np.ndarray):
        return item.ndim >= 2
    return isinstance(item, str | os.PathLike | Image.Image)


def _convert_item(item: Any, shape: ImageShape, pixel_scale: int | None) -> Iterator[Table]:
    if isinstance(item, str | os.PathLike):
        dataset = Dataset(size=[shape.height, shape.width], channels=shape.channels)
        yield from read_unlabeled_images(Path(item), dataset, pixel_scale)
    elif isinstance(item, Image.Image):
        images = np.frombuffer(pixels.convert_image(item, shape), np.uint8).reshape(1, *shape)
        yield convert_image_set(ImageSet("the image", images, {}), shape)
    else:
        images = _reshape_images(np.asarray(item), shape)
        yield convert_image_set(ImageSet("the array", images, {}), shape, pixel_scale)


def _reshape_images(array: np.ndarray, shape: ImageShape) -> np.ndarray:
    input_shape, is_batch = array.shape, array.shape[1:] == shape[:2]
    if array.ndim in (1, 2) and input_shape[-1] == np.prod(shape):
        array = array.reshape(-1, *shape)
    elif array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4 and not is_batch):
        array = array[None]  # one image
    if (images := pixels.to_channels_last(array)) is None or not all(images.shape[1:]):
        raise InputError(
            f"Expected rows x height x width x channels, but the array has shape {input_shape}."
        )
    return images


def build_image_table(
    name: str, images: np.ndarray, files: pl.Series, columns: Mapping[str, Any] | None = None
) -> Table:
    """Build the table without copying `images`."""
    image_series = pl.Series(IMAGE, images.reshape(-1)).reshape(images.shape)
    others = [to_series(*pair) for pair in (columns or {}).items() if pair[0] not in (FILE, IMAGE)]
    return Table(pl.DataFrame([files.alias(FILE), image_series, *others]), name)


def convert_image_set(
    image_set: ImageSet, shape: ImageShape, pixel_scale: int | None = None
) -> Table:
    row_numbers = pl.int_range(1, len(image_set.pixels) + 1, eager=True)
    files = f"{image_set.name} #" + row_numbers.cast(pl.String)
    images = pixels.convert_to_uint8(image_set.pixels, pixel_scale, image_set.name)
    images = pixels.convert_array(images, shape)
    return build_image_table(image_set.name, images, files, image_set.columns)


def _read_image_sets(path: Path, dataset: Dataset) -> dict[str, ImageSet]:
    if not path.exists():
        raise InputError(f"{path}  does not exist. Expected {SUPPORTED_INPUTS}.")
    if files := arrays.find_idx_files(path):
        return arrays.read_idx(files)
    if path.is_file() and path.suffix.lower() == ".npz":
        return arrays.read_npz(path, requires_images=dataset.requires_images)
    if path.is_file() and path.suffix.lower() not in SUFFIXES:
        with path.open("rb") as file:
            if not file.read(8).startswith((pixels.PNG, pixels.JPEG)):
                raise InputError(f"{path}  is not an image. Expected {SUPPORTED_INPUTS}.")
    return {}


def _join_image_sets(
    path: Path, image_sets: dict[str, ImageSet], dataset: Dataset, hints: ReadHints
) -> Table:
    ordered = {split: image_sets[split] for split in SPLIT_NAMES if split in image_sets}
    main = ordered.pop(next(iter(ordered)))
    ordered = {"train": main, **ordered}
    for image_set in ordered.values():
        if not image_set.columns or image_set.columns.keys() != main.columns.keys():
            raise InputError(
                f"{path}  lacks a label for each image of {image_set.name}. Add the IDX file of "
                "labels, or in an .npz an array such as y or y_train."
            )
    _, height, width, channels = main.pixels.shape
    shape = ImageShape.from_dataset(dataset, [ImageShape(height, width, 1 if channels < 3 else 3)])
    pixel_scale = hints.pixel_scale
    if pixel_scale is None and not hints.names:  # training data, since there is no model yet
        pixel_scale = pixels.infer_pixel_scale(main.pixels)
    frames = []
    for image_set in ordered.values():
        renamed = image_set._replace(columns=_rename_label_column(image_set.columns, dataset))
        frames.append(convert_image_set(renamed, shape, pixel_scale).frame)
    table = Table(pl.concat(frames, how="vertical_relaxed", rechunk=True), str(path))
    table.pixel_scale = pixel_scale
    return _add_parts(table, {split: len(image_set.pixels) for split, image_set in ordered.items()})


def _rename_label_column(columns: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """Move the label column last, and rename it to `dataset.target`, as names vary by format."""
    if dataset.targets[1:] or columns.keys() & dataset.targets:
        return columns
    names = [name for name in columns if name.lower() in _LABEL_NAMES] or list(columns)
    if len(names) > 1:
        raise InputError(
            f"dataset.target must name the array to predict: one of {quote_values(names)}."
        )
    others = {name: values for name, values in columns.items() if name != names[0]}
    return others | {(dataset.targets or names)[0]: columns[names[0]]}


def _add_parts(table: Table, sizes: dict[str, int]) -> Table:
    if len(sizes) == 1:
        return table
    starts = np.cumsum([0, *sizes.values()])
    parts = {
        split: dataclasses.replace(table, frame=table.frame.slice(start, size))
        for start, (split, size) in zip(starts, sizes.items(), strict=False)
    }
    return dataclasses.replace(table, parts=parts)


def _require_image_files(directory: Path) -> list[str]:
    if not (names := directories.find_image_files(directory)):
        raise InputError(
            f"{directory}  contains no PNG, JPEG or IDX files. For a table or an .npz, "
            "pass the path of the file itself."
        )
    return names


def _to_string_series(names: Sequence[str]) -> pl.Series:
    """Return `names` as a string series, replacing any invalid Unicode."""
    return pl.Series("", [os.fsencode(name).decode(errors="replace") for name in names], pl.String)
