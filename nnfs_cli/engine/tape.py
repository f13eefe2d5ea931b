"""Kernels, and the tape that records calls to them.

A kernel is a Python function on arrays that writes to its output arguments. While a tape is
recording, a call is appended to the tape. Otherwise the call runs eagerly: as machine code, or as
Python inside `interpreted()`.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

import numpy as np

from nnfs_cli.engine.compile.machine_code import get_kernel_address
from nnfs_cli.engine.compile.primitives import (
    call_address,
    flush_denormals,
    load_word,
    restore_float_mode,
)
from nnfs_cli.engine.compile.signature import pack_arguments

Segment = list[int]
Guard = Callable[[], AbstractContextManager[Any]]
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # releases the GIL while it runs
_recording: ContextVar["Tape | None"] = ContextVar("recording", default=None)
interpreting = ContextVar("interpreting", default=False)


class Tape:
    """Recorded calls as 64-bit words: address, argument count, arguments.

    Barriers divide the tape into phases. A phase has one segment, or after `record_fork` it has
    `fork_width` segments that may run concurrently.
    """

    def __init__(self, fork_width: int = 1) -> None:
        self.fork_width = fork_width
        self.phases: list[list[Segment]] = [[[]]]
        self.arguments: list[Any] = []  # keeps alive the arrays whose addresses are recorded
        self.guards: set[Guard] = set()

    def record_calls(self, work: Callable[..., None], *arguments: Any) -> "Tape":
        token = _recording.set(self)
        try:
            work(*arguments)
        finally:
            _recording.reset(token)
        return self

    def append(self, function: Any, arguments: tuple[Any, ...], guard: Guard | None) -> None:
        signature, words = pack_arguments(arguments)
        self.phases[-1][0] += [get_kernel_address(function, signature), len(words), *words]
        self.arguments.append(arguments)
        if guard:
            self.guards.add(guard)


def kernel(function: Callable[..., None], guard: Guard | None = None) -> Callable[..., None]:
    """Mark `function` as a kernel. `guard` is a context manager that is active during a call.

    Arguments are contiguous arrays, numbers, and functions, which are inlined. The last may be
    passed as `out=`; if that array is empty, the call is skipped. Kernels do no bounds checks, so
    the caller must validate shapes.
    """

    @wraps(function)
    def record_or_run(*arguments: Any, out: Any = None) -> None:
        if out is not None:
            if not out.size:
                return
            arguments = (*arguments, out)
        if tape := _recording.get():
            tape.append(function, arguments, guard)
        elif interpreting.get():
            function(*map(_unwrap_scalar, arguments))
        else:
            tape = Tape()
            tape.append(function, arguments, guard)
            words = encode_segment(tape.phases[0][0])
            with enter_guards(tape.guards):
                NativeCall(_replay_segment_once, words.ctypes.data)()

    return record_or_run


def is_interpreted() -> bool:
    """Return True if a kernel call would currently be interpreted rather than recorded."""
    return interpreting.get() and not _recording.get()


def _unwrap_scalar(argument: Any) -> Any:
    return argument.item() if isinstance(argument, np.ndarray) and argument.ndim == 0 else argument


@contextmanager
def interpreted(enabled: bool = True) -> Iterator[None]:
    """Run kernels as Python, so that `print` and breakpoints work inside them."""
    token = interpreting.set(enabled or interpreting.get())
    try:
        with np.errstate(all="ignore" if enabled else None):  # machine code overflows silently too
            yield
    finally:
        interpreting.reset(token)


def barrier() -> None:
    """Synchronise all shards before the next kernel call."""
    if tape := _recording.get():
        tape.phases.append([[]])


def get_fork_width() -> int:
    tape = _recording.get()
    return tape.fork_width if tape else 1


def record_fork(work: Callable[[int], None]) -> None:
    """Record `work(thread)` for each of `get_fork_width()` threads, in a separate phase."""
    if tape := _recording.get():
        parts = [Tape().record_calls(work, thread) for thread in range(tape.fork_width)]
        tape.phases += [[part.phases[0][0] for part in parts], [[]]]
        tape.arguments += parts
        tape.guards.update(*(part.guards for part in parts))


def encode_segment(segment: Segment) -> np.ndarray:
    return np.array([*segment, 0], np.int64)


def enter_guards(guards: set[Guard]) -> ExitStack:
    stack = ExitStack()
    for guard in guards:
        stack.enter_context(guard())
    return stack


class NativeCall:
    """A compiled function bound to its arguments, ready to be called from Python."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        signature, words = pack_arguments(arguments)
        self.arguments = arguments
        self.words = (ctypes.c_int64 * len(words))(*words)
        self.entry = _Entry(get_kernel_address(function, signature))

    def __call__(self) -> None:
        self.entry(self.words)


def replay_segment(position: int) -> None:
    """Execute each call on the tape that starts at the address `position`."""
    while load_word(position):
        call_address(load_word(position), position + 16)
        position += 16 + 8 * load_word(position + 8)


def _replay_segment_once(position: int) -> None:
    mode = flush_denormals()
    replay_segment(position)
    restore_float_mode(mode)
