"""Replacing a file keeps its permissions and follows symbolic links."""

import os
import stat
from pathlib import Path

import pytest

from nnfs_cli.store.history import read_history, save_history
from nnfs_cli.store.run_directory import RunDirectory
from nnfs_cli.utils import files
from nnfs_cli.utils.files import open_file_atomically, write_file_atomically

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and links")


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(autouse=True)
def set_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o400])
def test_open_atomically_keeps_mode_and_never_exceeds_it(mode, tmp_path, monkeypatch):
    (path := tmp_path / "file").touch()
    path.chmod(mode)
    creation_modes, copy_permissions = [], files._copy_permissions

    def record_mode(path, existing, descriptor):
        creation_modes.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        copy_permissions(path, existing, descriptor)

    monkeypatch.setattr(files, "_copy_permissions", record_mode)
    with open_file_atomically(path) as file:
        assert get_mode(Path(file.name)) == mode
        file.write(b"new")
    assert creation_modes == [mode & 0o700]
    assert (get_mode(path), path.read_bytes()) == (mode, b"new")


def test_write_atomically_applies_umask_to_new_file(tmp_path):
    write_file_atomically(tmp_path / "file", b"new")
    assert get_mode(tmp_path / "file") == 0o644


def test_write_atomically_follows_chained_and_dangling_links(tmp_path):
    (tmp_path / "directory").mkdir()
    (tmp_path / "second").symlink_to("directory/target")
    (tmp_path / "first").symlink_to("second")
    for content in b"created", b"replaced":
        write_file_atomically(tmp_path / "first", content)
        assert (tmp_path / "directory/target").read_bytes() == content
    assert (tmp_path / "first").is_symlink() and (tmp_path / "second").is_symlink()


def test_write_atomically_rejects_link_cycle(tmp_path):
    (path := tmp_path / "link").symlink_to("link")
    with pytest.raises(OSError, match="symbolic links"):
        write_file_atomically(path, b"new")


def test_write_atomically_writes_into_linked_fifo(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    (tmp_path / "link").symlink_to(fifo)
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file_atomically(tmp_path / "link", b"new")
        assert reader.read() == b"new"
    assert fifo.is_fifo()


def test_predict_and_save_history_keep_mode_and_link(nnet, train_houses):
    run = train_houses("price")
    for name in "out.csv", "out.parquet":
        (target := Path(f"private-{name}")).touch(0o600)
        Path(name).symlink_to(target)
        nnet("predict", run, "houses.csv", "-o", name)
        assert Path(name).is_symlink() and get_mode(target) == 0o600
        assert b"prediction" in target.read_bytes()

    directory = RunDirectory.open(run)
    history, link, target = read_history(directory), run / "history.csv", Path("private.csv")
    target.touch(0o600)
    link.unlink()
    link.symlink_to(target.absolute())
    save_history(directory, history)
    assert link.is_symlink() and get_mode(target) == 0o600
    assert target.read_text().startswith("member,epoch")
