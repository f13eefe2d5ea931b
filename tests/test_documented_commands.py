"""The `nnet` commands in each page's sh blocks run in order, with training cut to two epochs."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

ROOT = Path(__file__).parents[1]
EXTRAS = {"export": "onnxruntime", "torch": "torch"}


def parse_commands(page):
    """Return the arguments of each command in `page`, except those that need a cluster."""
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text(encoding="utf-8"))
    text = "".join(blocks).replace("\\\n", " ")
    commands = re.findall(r"(?m)(?:^|&& |\$\()nnet ([^#&|>)\n]+)", text)
    return [shlex.split(command) for command in commands if "--cluster" not in command]


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if parse_commands(page)
]


def is_run_placeholder(argument):
    return argument in ("RUN", "$run") or argument.startswith("runs/")


def write_photos():
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(20, 8, 8, 3))):
        (directory := Path("photos", "ab"[index % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{index}.jpg")
    shutil.copytree("photos", "more_photos")
    shutil.copy("photos/a/0.jpg", "new.jpg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_commands_succeed(page, nnet, train_houses, configs, monkeypatch):
    monkeypatch.setattr(FigureCanvasAgg, "print_png", lambda *_, **__: None)  # the slow part
    shutil.copytree(configs, "configs")
    shutil.copy("houses.csv", "new.csv")
    shutil.copy(ROOT / "nnfs_cli/data/io/datasets/diabetes.csv.gz", "patients.csv.gz")
    write_photos()
    run = train_houses("price", "training.epochs=2")
    for arguments in parse_commands(page):
        for argument in EXTRAS.keys() & arguments:
            pytest.importorskip(EXTRAS[argument])
        overrides = ["training.epochs=2"] if arguments[0] in ("train", "cv", "sweep") else []
        result = nnet(
            *(run if is_run_placeholder(argument) else argument for argument in arguments),
            *overrides,
        )
        if arguments[0] == "train":
            run = result.stdout.strip()
