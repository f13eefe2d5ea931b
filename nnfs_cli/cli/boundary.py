"""Convert exceptions to messages and exit statuses, and print warnings."""

import errno
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from nnfs_cli.cli.terminal import discard_stream, format_command, print_lines, print_message
from nnfs_cli.utils.errors import ClusterError, InputError, JobError, NnetWarning

JOB_FAILED, INVALID_INPUT, INTERRUPTED = 1, 2, 130


@contextmanager
def report_errors() -> Iterator[None]:
    """Print an exception's message and notes, then exit with the matching status."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _print_warnings():
            yield
        sys.stdout.flush()
    except typer.Exit:
        raise
    except (Exception, KeyboardInterrupt) as error:
        if _is_closed_pipe(error):  # the reader, such as `head`, has exited
            discard_stream(sys.stdout)
            raise typer.Exit(JOB_FAILED) from None
        if os.environ.get("NNET_DEBUG"):
            raise
        message, status = _describe_error(error)
        print_lines(*message.split("\n"), color="red")
        for note in getattr(error, "__notes__", []):
            print_message(note)
        try:
            sys.stdout.flush()
        except OSError:
            discard_stream(sys.stdout)
        raise typer.Exit(status) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def suggest_resume_on_error(path: Path, cluster: str | None) -> Iterator[None]:
    """Add the `nnet resume` command for `path` as a note to resumable errors."""
    try:
        yield
    except (KeyboardInterrupt, OSError, ClusterError) as error:
        options = ["--cluster", cluster] if cluster else []
        error.add_note(f"To resume: {format_command('resume', path, *options)}")
        raise


def _is_closed_pipe(error: BaseException) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and not error.filename:
        return error.errno in (errno.EPIPE, errno.EINVAL)  # Windows usually reports EINVAL
    return isinstance(error, BrokenPipeError)


def _describe_error(error: BaseException) -> tuple[str, int]:
    match error:
        case KeyboardInterrupt():
            return "Interrupted.", INTERRUPTED
        case _ if isinstance(cause := error.__cause__ or error.__context__, KeyboardInterrupt):
            return _describe_error(cause)  # e.g. Ctrl-C during a library import
        case InputError():
            return str(error), INVALID_INPUT
        case JobError():
            return str(error), JOB_FAILED
        case OSError():
            location = f"{error.filename}  " if error.filename else ""
            return f"{location}{error.strerror or error}.", JOB_FAILED
        case MemoryError():
            return "Out of memory. Use fewer rows, narrower layers or smaller batches.", JOB_FAILED
    advice = "This is a bug in nnet. Set NNET_DEBUG=1 to print the traceback."
    return f"{type(error).__name__}: {error}\n{advice}", JOB_FAILED


@contextmanager
def _print_warnings() -> Iterator[None]:
    printed = set()

    def print_warning(message: Warning | str, *_: object) -> None:
        if str(message) not in printed:
            printed.add(str(message))
            print_lines(f"Warning: {message}", color="yellow")

    with warnings.catch_warnings():
        warnings.simplefilter("always", NnetWarning)
        warnings.showwarning = print_warning  # type: ignore[assignment]
        yield
