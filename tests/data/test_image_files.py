import gzip
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from nnfs_cli.data.io.files import load_dataset
from nnfs_cli.data.io.images.pixels import ImageShape, read_image, read_shape
from nnfs_cli.data.settings import Dataset, Preprocess, Split
from nnfs_cli.pipeline.preparation import prepare_dataset
from nnfs_cli.utils.errors import InputError, NnetWarning

NOISE = np.random.default_rng(0).integers(256, size=(40, 8, 10, 3), dtype=np.uint8)
GRAY, LABELS = NOISE[..., 0], np.arange(40, dtype=np.uint8) % 2


def load_table(path, split=None, **settings):
    return load_dataset(Dataset(path=path, **settings), split or Split(), 0)


def get_pixels(table):
    return table.get_column("picture").to_numpy()


def write_images(directory, *names, image=None):
    for index, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (image or Image.fromarray(GRAY[index])).save(directory / name, "PNG")
    return directory


def round_trip_image(image, path, shape, **options):
    image.save(path, **options)
    return np.frombuffer(read_image(str(path), shape), np.uint8).reshape(shape)


@pytest.mark.parametrize("mode", ["L", "RGB", "P", "RGBA", "LA", "I;16", "CMYK", "1"])
def test_read_image_converts_every_mode(tmp_path, mode):
    gray = np.repeat([[0, 255 if mode == "1" else 102, 255]], 8, axis=1).repeat(8, axis=0)
    image = Image.fromarray(gray.astype(np.uint8)).convert(mode)
    if mode == "I;16":
        image = Image.fromarray(gray.astype(np.uint16) * 257)
    path = tmp_path / ("a.jpg" if mode == "CMYK" else "a.png")
    for channels in (1, 3):
        actual = round_trip_image(image, path, ImageShape(8, 24, channels))
        assert np.abs(actual - gray[..., None]).max() <= 2


@pytest.mark.parametrize("pixels", [NOISE[0], NOISE[0, ..., :1]])
def test_read_image_decodes_simple_png_exactly(tmp_path, pixels):
    image = Image.fromarray(pixels.squeeze())
    assert (round_trip_image(image, tmp_path / "a.png", ImageShape(*pixels.shape)) == pixels).all()


@pytest.mark.parametrize(("foreground", "background"), [(0, 255), (255, 0)])
def test_read_image_keeps_foreground_visible_on_transparency(tmp_path, foreground, background):
    pixels = np.zeros((4, 4, 4), np.uint8)
    pixels[1] = foreground, foreground, foreground, 255
    actual = round_trip_image(Image.fromarray(pixels), tmp_path / "a.png", ImageShape(4, 4, 1))
    assert actual[:, 0, 0].tolist() == [background, foreground, background, background]


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_load_dataset_applies_exif_orientation(tmp_path, name):
    upright = np.zeros((32, 16), np.uint8)
    upright[:8] = 255
    exif = Image.Exif()
    exif[274] = 6
    (tmp_path / "c").mkdir()
    Image.fromarray(np.rot90(upright)).save(tmp_path / "c" / name, exif=exif)
    assert np.abs(get_pixels(load_table(tmp_path))[0, ..., 0] - upright.astype(int)).max() <= 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_orientation_matches_pillow(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(NOISE[0]).save(path := tmp_path / "a.png", exif=exif)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert read_image(str(path), read_shape(str(path))) == expected.tobytes()


def test_load_dataset_skips_unrelated_files(tmp_path):
    write_images(tmp_path, "a/1.PNG", "a/deep/2.jpeg", "B/3.png", "B/._3.png", "__MACOSX/a/1.png")
    write_images(tmp_path, "runs/first/loss.png")
    for name in (".DS_Store", "a/Thumbs.db", "README.txt", "runs/first/run.json"):
        (tmp_path / name).write_bytes(b"\0")
    table = load_table(tmp_path)
    assert table.frame.drop("picture").rows() == [
        ("B/3.png", "B"),
        ("a/1.PNG", "a"),
        ("a/deep/2.jpeg", "a"),
    ]
    write_images(tmp_path, "cover.png", "a/4.webp")
    with pytest.warns(NnetWarning) as caught:
        assert len(load_table(tmp_path)) == 3
    assert "4.webp" in str(caught[0].message) and "cover.png" in str(caught[1].message)


def test_load_dataset_distinguishes_split_and_class_directories(tmp_path):
    names = ["Train/a/1.png", "Train/b/1.png", "val/a/1.png", "test/b/1.png"]
    parts = load_table(write_images(tmp_path / "split", *names)).parts
    assert {name: len(part) for name, part in parts.items()} == {
        "train": 2,
        "validation": 1,
        "test": 1,
    }
    table = load_table(
        write_images(tmp_path / "vehicles", "train/1.png", "train/old/2.png", "bus/1.png")
    )
    assert table.get_column("label").to_list() == ["bus", "train", "train"]
    with pytest.raises(InputError, match="no class directories"):
        load_table(write_images(tmp_path / "bare", "train/1.png", "test/1.png"))


def test_separate_test_directory_uses_training_image_shape(tmp_path):
    other = write_images(tmp_path / "other", "a/1.png", image=Image.new("RGB", (30, 30)))
    table = load_table(
        write_images(tmp_path / "main", "a/1.png", "b/1.png"), Split(test_path=other)
    )
    assert get_pixels(table).shape == (3, 8, 10, 1) and len(table.parts["test"]) == 1


def test_load_dataset_resizes_to_median_shape(tmp_path):
    write_images(tmp_path, "a/1.png", "a/2.png", image=Image.new("L", (400, 300)))
    write_images(tmp_path, "b/1.png", image=Image.new("RGB", (20, 50)))
    assert get_pixels(load_table(tmp_path)).shape == (3, 48, 64, 3)
    assert get_pixels(load_table(tmp_path, size=100, channels=1)).shape == (3, 100, 100, 1)


def test_load_dataset_reports_every_corrupt_image(tmp_path):
    write_images(tmp_path, "a/1.png", "a/cut.png", "a/flipped.png", "b/1.png")
    content = (tmp_path / "a/1.png").read_bytes()
    (tmp_path / "a/cut.png").write_bytes(content[:70])
    (tmp_path / "a/flipped.png").write_bytes(content[:60] + bytes(9) + content[69:])
    (tmp_path / "a/text.jpg").write_text("<html>")
    (tmp_path / "b/empty.png").touch()
    with pytest.raises(InputError, match=r"(?s)cut.png  is corrupt.*flipped.*text.jpg.*empty.png"):
        load_table(tmp_path)


def test_load_dataset_rejects_oversized_image_from_header(tmp_path):
    content = (write_images(tmp_path, "a/1.png") / "a/1.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + content[24:29]
    huge = content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    (tmp_path / "a/huge.png").write_bytes(huge)
    with pytest.raises(InputError, match=r"huge.png  has 60,000 x 60,000 pixels, but the limit"):
        load_table(tmp_path)


def write_idx(path, array):
    content = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
    content += array.tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files_define_test_split(tmp_path, suffix):
    for name, rows in (("train", slice(30)), ("t10k", slice(30, None))):
        write_idx(tmp_path / f"{name}-images-idx3-ubyte{suffix}", GRAY[rows])
        write_idx(tmp_path / f"{name}-labels-idx1-ubyte{suffix}", LABELS[rows])
    data = prepare_dataset(table := load_table(tmp_path), Dataset(), Split(), Preprocess(), 0)
    assert data.splits["test"].tolist() == list(range(30, 40)) and len(data.splits["train"]) == 27
    assert data.features.dtype == np.uint8 and np.shares_memory(data.features, get_pixels(table))
    assert (data.features == GRAY.reshape(40, -1)).all()

    write_idx(tmp_path / f"t10k-labels-idx1-ubyte{suffix}", LABELS[:3])
    with pytest.raises(InputError, match="has 3 labels"):
        load_table(tmp_path)
    damaged = tmp_path / f"t10k-images-idx3-ubyte{suffix}"
    damaged.write_bytes(damaged.read_bytes()[:99])
    with pytest.raises(InputError, match=r"t10k-images.* is corrupt"):
        load_table(tmp_path)


@pytest.mark.parametrize("images", [NOISE, NOISE / 255, np.moveaxis(NOISE, 3, 1).astype(int)])
def test_npz_reader_converts_image_arrays(tmp_path, images):
    np.savez(tmp_path / "a.npz", X=images, y=np.eye(2)[LABELS], names=["a", "b"])
    table = load_table(tmp_path / "a.npz")
    assert (get_pixels(table) == NOISE).all() and table.get_column("y").to_list() == LABELS.tolist()


def test_npz_reader_splits_by_keras_names(tmp_path):
    labels = {"y_train": LABELS[:30, None], "y_test": LABELS[30:, None]}
    np.savez(tmp_path / "a.npz", x_test=GRAY[30:], x_train=GRAY[:30], **labels)
    table = load_table(tmp_path / "a.npz")
    assert (get_pixels(table)[..., 0] == GRAY).all() and len(table.parts["test"]) == 10


def test_npz_reader_treats_non_pixel_values_as_table(tmp_path):
    np.savez(tmp_path / "a.npz", X=GRAY - 0.5, y=LABELS)
    assert load_table(tmp_path / "a.npz").frame.width == 81
    with pytest.raises(InputError, match="contains no images"):
        load_table(tmp_path / "a.npz", channels=1)


def test_prepare_keeps_duplicate_images_in_one_split(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.tile(GRAY, (2, 1, 1)), y=np.tile(LABELS, 2))
    with pytest.warns(NnetWarning, match="40 of 80 rows duplicate"):
        splits = prepare_dataset(
            load_table(tmp_path / "a.npz"), Dataset(), Split(), Preprocess(), 0
        ).splits
    assert not set(splits["train"] % 40) & set(splits["test"] % 40)


def fit_encoder(path, images):
    np.savez(path, X=images, y=LABELS)
    return prepare_dataset(load_table(path), Dataset(), Split(), Preprocess(), 0).encoder


def test_pixel_scale_tolerates_float_overshoot(tmp_path):
    images = (GRAY / 255).astype(np.float32)
    expected = GRAY.copy()
    images[0, 0, 0], expected[0, 0, 0] = 1.001, 255
    encoder = fit_encoder(tmp_path / "a.npz", images)
    assert (get_pixels(load_table(tmp_path / "a.npz"))[..., 0] == expected).all()
    assert (encoder.transform(images, is_new=False) == expected.reshape(40, -1)).all()
    with pytest.raises(InputError, match="value 255, but the training images range from 0 to 1"):
        encoder.transform(GRAY.astype(float))


@pytest.mark.parametrize(("dtype", "expected"), [(float, 1), (np.uint8, 255)])
def test_image_features_are_independent_of_batch(tmp_path, dtype, expected):
    encoder = fit_encoder(tmp_path / "a.npz", GRAY.astype(dtype))
    batch = np.stack([np.ones((8, 10)), GRAY[0]])
    for images in (batch, batch[:1]):
        assert (encoder.transform(images, is_new=False)[0] == expected).all()


def test_pixel_scale_of_training_split_applies_to_test_split(tmp_path):
    dark = np.ones((40, 8, 10))
    np.savez(tmp_path / "a.npz", x_train=GRAY * 1.0, y_train=LABELS, x_test=dark, y_test=LABELS)
    np.savez(tmp_path / "b.npz", x=dark, y=LABELS)
    table = load_table(tmp_path / "a.npz", Split(validation_path=tmp_path / "b.npz"))
    assert table.pixel_scale == 255 and (get_pixels(table)[40:] == 1).all()
