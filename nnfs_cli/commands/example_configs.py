"""The example configs: inside the package in a wheel, and in configs/ in a checkout."""

from pathlib import Path

from nnfs_cli.utils.errors import InputError, JobError, suggest_choice
from nnfs_cli.utils.files import write_file_atomically

_PACKAGE = Path(__file__).parents[1]


def list_examples() -> dict[str, Path]:
    installed = _PACKAGE / "examples"
    directory = installed if installed.is_dir() else _PACKAGE.parent / "configs"
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def write_example(name: str, output_path: Path | None) -> Path:
    examples = list_examples()
    if name.lower() not in examples:
        raise InputError(
            f"{name}  is neither a file nor an example. {suggest_choice(name, examples)}"
        )
    example = examples[name.lower()]
    return write_new_config(output_path or Path(example.name), example.read_text(encoding="utf-8"))


def write_new_config(path: Path, text: str) -> Path:
    check_path_unused(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file_atomically(path, text.encode())  # a partial file would block a retry
    except OSError as error:
        raise JobError(f"{path}  cannot be written: {error.strerror}.") from None
    return path


def check_path_unused(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path}  already exists. Set -o to another path, or delete the file.")
