"""Windows-specific behaviour, simulated on other platforms where possible."""

import io
import ntpath
import signal
import sys
import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import pytest
import yaml

from nnfs_cli.cli.terminal import prepare_streams
from nnfs_cli.commands import config_template
from nnfs_cli.commands import train as train_command
from nnfs_cli.model_selection.executors import ThreadExecutor
from nnfs_cli.store import RunDirectory
from nnfs_cli.store.history import read_history
from nnfs_cli.utils import files
from nnfs_cli.utils.errors import quote_argument


@pytest.fixture
def open_reader(monkeypatch):
    """Open a file for reading, which on Windows keeps it from being replaced."""
    readers, replace = [], Path.replace

    def replace_unless_open(source, path):
        if any(not reader.closed and Path(reader.name) == path for reader in readers):
            error = PermissionError()
            error.winerror = 5
            raise error
        return replace(source, path)

    def open_reader(path):
        readers.append(stack.enter_context(Path(path).open("rb")))  # noqa: SIM115
        return readers[-1]

    if sys.platform != "win32":
        monkeypatch.setattr(Path, "replace", replace_unless_open)
    monkeypatch.setattr(files, "TIMEOUT_SECONDS", 0)
    with ExitStack() as stack:
        yield open_reader


def test_write_atomically_retries_until_reader_closes(tmp_path, open_reader, monkeypatch):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    reader = open_reader(path)
    monkeypatch.setattr(files, "TIMEOUT_SECONDS", 60)
    monkeypatch.setattr(files.time, "sleep", lambda _: reader.close())
    files.write_file_atomically(path, b"new")
    assert path.read_bytes() == b"new"


@pytest.mark.parametrize("name", ["history.csv", "checkpoint.safetensors"])
def test_train_continues_if_run_file_is_open(name, nnet, configs, open_reader, monkeypatch):
    save = train_command.save_checkpoint

    def save_with_open_reader(directory, *rest):
        if not (directory.path / name).exists():
            (directory.path / name).write_bytes(b"early")
            open_reader(directory.path / name)
        save(directory, *rest)

    monkeypatch.setattr(train_command, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(train_command, "save_checkpoint", save_with_open_reader)
    result = nnet("train", configs / "iris.yaml", "training.epochs=7", "--out", "run")
    assert f"{name}  is open in another program" in result.stderr
    assert read_history(RunDirectory(Path("run")))["epoch"][-1] == 7
    assert Path("run/history.new.csv").exists() == (name == "history.csv")
    nnet("eval", "run")


def test_predict_writes_alternative_file_if_output_is_open(nnet, train_houses, open_reader):
    run = train_houses("price")
    for name in ("out.csv", "out-2.csv"):
        Path(name).write_text("old")
    open_reader("out.csv")
    messages = nnet("predict", run, "houses.csv", "-o", "out.csv", status=1).stderr
    assert "out.csv  is open in another program" in messages and "out-3.csv" in messages
    assert Path("out-3.csv").read_text() == nnet("predict", run, "houses.csv").stdout
    assert Path("out.csv").read_text() == Path("out-2.csv").read_text() == "old"
    assert not list(Path().glob(".*.tmp"))


@pytest.mark.parametrize(
    ("platform", "encoding", "expected"),
    [
        ("win32", "", "długość".encode()),
        ("win32", "cp1252", rb"d\u0142ugo\u015b\u0107"),
        ("linux", "", rb"d\u0142ugo\u015b\u0107"),
    ],
)
def test_prepare_streams_encodes_non_ascii_text_for_pipe(platform, encoding, expected, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    monkeypatch.setattr(sys, "stdout", pipe)
    prepare_streams(platform)
    print("długość", end="")
    assert pipe.buffer.getvalue() == expected


def test_init_writes_absolute_path_across_drives(nnet, houses, monkeypatch):
    across_drives = partial(ntpath.relpath, "C:/a", "D:/b")
    monkeypatch.setattr(config_template.os.path, "relpath", lambda *_: across_drives())
    nnet("init", "houses.csv", "--target", "price", "-o", "far/houses.yaml")
    dataset = yaml.safe_load(Path("far/houses.yaml").read_text())["dataset"]
    assert dataset["path"] == Path("houses.csv").resolve().as_posix()


@pytest.mark.parametrize(
    ("argument", "on_windows", "on_posix"),
    [
        ("runs/iris-1", "runs/iris-1", "runs/iris-1"),
        (r"C:\runs\iris", r"C:\runs\iris", r"'C:\runs\iris'"),
        ("my run", '"my run"', "'my run'"),
        ("R&D", '"R&D"', "'R&D'"),
    ],
)
def test_quote_argument_follows_platform_shell(argument, on_windows, on_posix):
    assert (quote_argument(argument, "win32"), quote_argument(argument, "linux")) == (
        on_windows,
        on_posix,
    )


def test_executor_wait_is_interrupted_by_sigint():
    """A signal delivered to another thread does not wake a blocked one, as on Windows."""
    job = Future()
    sigint_timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    job_timer = threading.Timer(20, job.set_result, [None])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with closing(ThreadExecutor(1)) as executor, pytest.raises(KeyboardInterrupt):
            job_timer.start()
            sigint_timer.start()
            executor.wait([job])
    finally:
        job_timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert not job.done()
