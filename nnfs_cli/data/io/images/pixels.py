"""Convert a PNG, JPEG or array to uint8 pixels of a given height, width and channel count."""

import contextlib
import io
import math
import struct
import warnings
import zlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from nnfs_cli.data.limits import DEFAULT_SIDE, MAX_PIXELS, check_memory
from nnfs_cli.data.settings import Dataset
from nnfs_cli.utils.errors import InputError

PNG, JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
_SMALL_FILE_BYTES = 2**16
_SIMPLE_PNG_MODES = {b"\x08\x00\0\0\0": "L", b"\x08\x02\0\0\0": "RGB"}  # by IHDR's last 5 bytes
_NEARLY_WHITE = 224
_TRANSPOSITIONS = {  # by EXIF orientation; 5 to 8 swap width and height
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


class ImageShape(NamedTuple):
    height: int
    width: int
    channels: int

    @classmethod
    def from_dataset(cls, dataset: Dataset, shapes: Sequence["ImageShape"]) -> "ImageShape":
        """Use `dataset.size` and `dataset.channels` if set. The defaults are the median size,
        limited to `DEFAULT_SIDE`, and the maximum channel count."""
        channels = dataset.channels or max(shape.channels for shape in shapes)
        if dataset.size:
            return cls(dataset.size[0], dataset.size[-1], channels)
        sides = np.sort(shapes, axis=0)[len(shapes) // 2, :2]
        height, width = np.maximum(np.rint(sides * min(DEFAULT_SIDE / sides.max(), 1)), 1)
        return cls(int(height), int(width), channels)

    def allocate_images(self, count: int) -> np.ndarray:
        description = f"An array of {count:,} images of {self.height} x {self.width}"
        size = 3 * count * math.prod(self)  # scoring copies each split
        check_memory(description, size, "Reduce dataset.size, or use fewer images.")
        return np.empty((count, *self), np.uint8)


def read_shape(path: str) -> ImageShape:
    """Read the shape from the file header, without decoding the pixels."""
    with _open_file(path) as file:
        image = _open_image(path, file)
        width, height = image.size
        if _get_orientation(image) >= 5:
            width, height = height, width
        is_grayscale = Image.getmodebase(image.mode) == "L"
        if image.mode == "P" and image.palette:
            palette = bytes(image.palette.palette)
            is_grayscale = palette[::3] == palette[1::3] == palette[2::3]
        return ImageShape(height, width, 1 if is_grayscale else 3)


def read_image(path: str, shape: ImageShape) -> bytes:
    with _open_file(path) as file:
        start = file.read(_SMALL_FILE_BYTES)
        if (image := _decode_simple_png(start, shape)) is None:
            file.seek(0)
            image = _open_image(path, io.BytesIO(start) if len(start) < _SMALL_FILE_BYTES else file)
            image.draft(None, (2 * max(shape),) * 2)  # enables JPEG decoding at a reduced size
            image.load()
        return convert_image(image, shape)


def convert_image(image: Image.Image, shape: ImageShape) -> bytes:
    """Apply the EXIF orientation, remove transparency, convert to 8 bits and resize to `shape`."""
    if transposition := _TRANSPOSITIONS.get(_get_orientation(image)):
        image = image.transpose(Image.Transpose[transposition])
    if image.mode.startswith("I"):  # 16-bit, which `convert` would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = _remove_transparency(image.convert("RGBA"))
    mode, size = "L" if shape.channels == 1 else "RGB", (shape.width, shape.height)
    if image.mode != mode:
        image = image.convert(mode)
    if image.size != size:
        image = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)
    return image.tobytes()


def _get_scale_limits(dtype: np.dtype) -> dict[int, float]:
    """Return {pixel scale: maximum accepted value} for each scale that is valid for `dtype`.

    The pixel scale is the value of full intensity. Interpolated floats can exceed the scale.
    """
    if dtype.kind == "f":
        return {1: 1.25, 255: 260}
    if dtype.kind == "b":
        return {1: 1}
    if dtype.kind == "u" and dtype.itemsize == 2:
        return {255: 255, 65535: 65535}
    return {255: 255} if dtype.kind in "iu" else {}


def is_in_pixel_range(array: np.ndarray) -> bool:
    """Return True if every value of `array` is within the range of one valid pixel scale."""
    if array.dtype == np.uint8:
        return True
    limits = _get_scale_limits(array.dtype).values()
    return bool(limits and array.size and array.min() >= 0 and array.max() <= max(limits))


def infer_pixel_scale(training_images: np.ndarray) -> int | None:
    """Return the smallest pixel scale for `training_images`, or None if the dtype implies it."""
    if len(limits := _get_scale_limits(training_images.dtype)) < 2:
        return None
    maximum = training_images.max()
    return next((scale for scale, limit in limits.items() if maximum <= limit), None)


def convert_to_uint8(images: np.ndarray, pixel_scale: int | None, source_name: str) -> np.ndarray:
    """Rescale `images` from [0, `pixel_scale`] to [0, 255], and clip values outside that range.

    If `pixel_scale` is None, or impossible for the dtype, the smallest valid scale is inferred
    per image. The result for an image never depends on the other images.
    """
    if images.dtype == np.uint8:
        return images
    if not is_in_pixel_range(images):
        actual = f"dtype {images.dtype} and shape {images.shape}"
        if images.size and images.dtype.kind in "iuf":
            actual = f"min={images.min():g}, max={images.max():g}"
        raise InputError(
            f"{source_name}: pixel values must be from 0 to 255, or from 0 to 1, got {actual}."
        )
    limits, maxima = _get_scale_limits(images.dtype), images.max(axis=(1, 2, 3), keepdims=True)
    if pixel_scale in limits:
        limits = {pixel_scale: limits[pixel_scale]}
        if maxima.max() > limits[pixel_scale]:
            raise InputError(
                f"{source_name}: image {maxima.argmax() + 1} has the pixel value {maxima.max():g}, "
                f"but the training images range from 0 to {pixel_scale}. Rescale the image to that "
                "range, or convert it to uint8."
            )
    scales = np.array(list(limits))[np.searchsorted(list(limits.values()), maxima)]
    factors = (255 / scales).astype(np.result_type(images, 1.0))
    pixels, batch_size = np.empty(images.shape, np.uint8), 2**20 // images[0].size + 1
    for start in range(0, len(images), batch_size):
        batch = slice(start, start + batch_size)
        pixels[batch] = np.rint(images[batch] * factors[batch]).clip(max=255)
    return pixels


def to_channels_last(array: np.ndarray) -> np.ndarray | None:
    """Return `array` as a (rows, height, width, channels) view, or None for an invalid shape."""
    if array.ndim == 3:
        return array[..., None]
    if array.ndim == 4 and array.shape[3] <= 4:
        return array
    return np.moveaxis(array, 1, 3) if array.ndim == 4 and array.shape[1] in (1, 3) else None


def convert_array(pixels: np.ndarray, shape: ImageShape) -> np.ndarray:
    if pixels.shape[1:] == shape:
        return np.ascontiguousarray(pixels)
    result = shape.allocate_images(len(pixels))
    for array, output in zip(pixels, result, strict=True):
        image = Image.fromarray(array[..., 0] if array.shape[2] == 1 else array)
        output.flat = np.frombuffer(convert_image(image, shape), np.uint8)
    return result


@contextlib.contextmanager
def ignore_metadata_warnings() -> Iterator[None]:
    """Suppress Pillow's warnings about corrupt EXIF data, which does not affect the pixels."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def _open_image(path: str, file: BinaryIO) -> Image.Image:
    """Read only the header. Detect the format from the signature, since the suffix may be wrong."""
    start = file.read(len(PNG))
    file.seek(0)
    if not start.startswith((PNG, JPEG)):
        raise ValueError("the format is not PNG or JPEG" if start else "the file is empty")
    image = (PngImagePlugin.PngImageFile if start == PNG else JpegImagePlugin.JpegImageFile)(file)
    if image.width * image.height > MAX_PIXELS:
        raise InputError(
            f"{path}  has {image.width:,} x {image.height:,} pixels, but the limit is "
            f"{MAX_PIXELS:,} in total. Resize or remove the image."
        )
    return image


def _decode_simple_png(content: bytes, shape: ImageShape) -> Image.Image | None:
    """Decode a small PNG that has the given `shape` and one IDAT chunk, or return None.

    This fast path skips Pillow's header parser, which is several times slower than decoding.
    """
    size = shape.width, shape.height
    is_simple = (
        content.startswith(PNG)
        and content[16:24] == struct.pack(">II", *size)
        and content[33:41] == struct.pack(">i4s", len(content) - 57, b"IDAT")
        and zlib.crc32(content[37:-16]) == int.from_bytes(content[-16:-12])
    )
    if is_simple and (mode := _SIMPLE_PNG_MODES.get(content[24:29])):
        return Image.frombytes(mode, size, content[41:-16], "zip", mode)
    return None


def _get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation. Pillow's `exif_transpose` fails on some cameras' other tags."""
    with contextlib.suppress(SyntaxError, ValueError, TypeError, struct.error):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1)) if "exif" in image.info else 1
    return 1


def _remove_transparency(image: Image.Image) -> Image.Image:
    """Composite `image` onto white, or onto black if every visible pixel is nearly white."""
    alpha = image.getchannel("A")
    is_light = not any(image.convert("L").histogram(alpha)[:_NEARLY_WHITE])
    background = Image.new("RGB", image.size, "black" if is_light else "white")
    background.paste(image, mask=alpha)
    return background


@contextlib.contextmanager
def _open_file(path: str) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file:
            yield file
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, struct.error, zlib.error) as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"{path}  cannot be read: {reason}.") from None
        raise InputError(f"{path}  is corrupt: {error}. Replace or remove the file.") from None
