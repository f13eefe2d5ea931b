"""Exception and warning types, and helpers that format their messages."""

import difflib
import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any


class InputError(ValueError):
    """An invalid config, table or run directory. The message has location, rule and fix."""


class CellError(InputError):
    """Raised for an unparsable cell. `config_advice` is a fix that applies only to training."""

    def __init__(self, problem: str, config_advice: str = "") -> None:
        super().__init__(f"{problem} {config_advice}".rstrip())
        self.problem = problem


class JobError(RuntimeError):
    """A failure despite valid input, such as divergence or a write error."""


class ClusterError(JobError):
    """A failure of the cluster rather than of the job, which can be retried."""


class NnetWarning(UserWarning):
    """A condition that does not stop the job.

    `code` identifies its type. `redacted` is the message without cell values, for shared reports.
    """

    def __init__(self, message: str, code: str = "other", redacted: str | None = None) -> None:
        super().__init__(message)
        self.code, self.redacted = code, redacted or message


# Not a ContextVar, which thread pools and Dask's event thread would not inherit.
_recorders: dict[object, list[NnetWarning]] = {}


def warn(code: str, message: str, *, redacted: str | None = None) -> None:
    """Issue an `NnetWarning`. Pass `redacted` if `message` quotes a cell value."""
    warning = NnetWarning(message, code, redacted)
    for recorded in _recorders.copy().values():  # a sweep repeats its warnings in every trial
        if not any((other.code, other.redacted) == (code, warning.redacted) for other in recorded):
            recorded.append(warning)
    warnings.warn(warning, stacklevel=2)


@contextmanager
def record_warnings() -> Iterator[list[NnetWarning]]:
    """Yield a list that receives each distinct warning of the process, ignoring filters."""
    token = object()
    _recorders[token] = []
    try:
        yield _recorders[token]
    finally:
        del _recorders[token]


def suggest_choice(word: str, choices: Iterable[str]) -> str:
    """Return a sentence with the closest match to `word` in `choices`, or the first 20 choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]}?"
    names = list(by_lower_case.values())
    return f"Choose from {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."


def quote_values(values: Iterable[Any], max_count: int = 5) -> str:
    """Format the first `max_count` of `values` for a message, with control characters escaped."""
    texts = [str(value) for value in values]
    quoted = [repr(text if len(text) <= 60 else text[:57] + "...") for text in texts[:max_count]]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(quoted) + suffix


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quote_argument(value: object, platform: str = sys.platform) -> str:
    """Quote `value` as one shell argument for `platform`."""
    text = str(value)
    if platform != "win32":
        return shlex.quote(text)
    # cmd.exe treats single quotes literally. Double quotes work in PowerShell too.
    return text if re.fullmatch(r"[\w+:./\\-]+", text) else f'"{text}"'


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raise `InputError` if `module`, from the optional dependency `extra`, is missing."""
    if find_spec(module) is None:
        fix = f'In your clone of nnet, run: pip install ".[{extra}]"'
        raise InputError(f"{purpose} requires the `{extra}` extra. {fix}")
