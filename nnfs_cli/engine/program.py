"""Replay tapes in native code, on one or more threads.

Work is split into a fixed number of shards, and any idle thread claims the next one. Results are
therefore independent of timing, and a descheduled thread blocks the others only while executing a
shard.
"""

import ctypes
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from nnfs_cli.engine.arrays import FALSE_SHARING_BYTES, Matrix, Vector, aligned_zeros, split_range
from nnfs_cli.engine.compile.primitives import (
    atomic_compare_and_increment,
    atomic_increment,
    atomic_read,
    call_address,
    flush_denormals,
    restore_float_mode,
)
from nnfs_cli.engine.cores import count_available_cores, get_thread_pool
from nnfs_cli.engine.tape import (
    NativeCall,
    Tape,
    encode_segment,
    enter_guards,
    interpreted,
    replay_segment,
)

Mode = Literal["replayed", "eager", "interpreted"]
COUNTER_STRIDE = FALSE_SHARING_BYTES // 8  # int64 elements between counters
SPINS_BEFORE_YIELDING = 20_000


class Stage(NamedTuple):
    """A function `work(shard)` that calls kernels. All shards finish before the next stage."""

    work: Callable[[int], None]
    shards: int = 1
    fork_width: int = 1  # threads per large matrix product


class Program:
    """A cycle of steps. Each section contains the stages of one step and a repeat count.

    Replay stops once `halt[0]` is set. The eager and interpreted modes use one shard and call the
    stages at every step, so those stages may run arbitrary Python.
    """

    def __init__(
        self,
        sections: Sequence[tuple[Sequence[Stage], int]],
        halt: Vector | None = None,
        mode: Mode = "replayed",
    ) -> None:
        sections = [(stages, repeats) for stages, repeats in sections if repeats]
        self.ends = np.cumsum([repeats for _, repeats in sections], dtype=np.int64)
        self.period = int(self.ends[-1])
        self.halt = np.zeros(1, np.int64) if halt is None else halt
        self._mode, self._steps = mode, [stages for stages, _ in sections]
        if mode == "replayed":
            self._record_steps(self._steps)

    def run(self, start: int = 0, stop: int = 1) -> None:
        """Run the steps in `range(start, stop)`, indexed across cycles."""
        if self._mode != "replayed":
            with interpreted(self._mode == "interpreted"):
                for step in itertools.takewhile(lambda _: not self.halt[0], range(start, stop)):
                    for stage in self._steps[_find_section(step, self.ends)]:
                        stage.work(0)
        elif self._guards:
            with enter_guards(self._guards):
                self._replay_steps(start, stop)
        else:
            self._replay_steps(start, stop)

    def _record_steps(self, steps: list[Sequence[Stage]]) -> None:
        self._shards = max(stage.shards * stage.fork_width for stages in steps for stage in stages)
        self._tapes: list[Tape] = []
        self._phases: list[list[Vector]] = []
        first_phases = [0]
        for stages in steps:
            for stage in stages:
                tapes = [
                    Tape(stage.fork_width).record_calls(stage.work, i) for i in range(stage.shards)
                ]
                for parts in zip(*(tape.phases for tape in tapes), strict=True):
                    if any(segments := [segment for part in parts for segment in part]):
                        segments += [[]] * (self._shards - len(segments))
                        self._phases.append(list(map(encode_segment, segments)))
                self._tapes += tapes
            first_phases.append(len(self._phases))
        self._guards = {guard for tape in self._tapes for guard in tape.guards}
        addresses = [segment.ctypes.data for phase in self._phases for segment in phase]
        segments_table = np.array(addresses, np.int64).reshape(-1, self._shards)
        self._plan = segments_table, np.array(first_phases, np.int64), self.ends, self.halt
        self._serial_call = NativeCall(_run_worker, 0, 0, 0, 0, np.zeros(0, np.int64), *self._plan)

    def _replay_steps(self, start: int, stop: int) -> None:
        threads = min(self._shards, count_available_cores()) if self._shards > 1 else 1
        if threads == 1:
            self._serial_call.words[:2] = [start, stop]
            self._serial_call()
            return
        # New counters per call, so that a worker that starts late has no shard to claim.
        counters = aligned_zeros(((self._shards + 1) * COUNTER_STRIDE,), np.int64)
        arguments = _get_yield_address(), counters, *self._plan
        main_call, *workers = (
            NativeCall(_run_worker, start, stop, shards.start, *arguments)
            for shards in split_range(self._shards, threads)
        )
        for worker in workers:
            get_thread_pool().submit(lambda job, keep_tapes_alive: job(), worker, self)
        main_call()


def _get_yield_address() -> int:
    if sys.platform == "win32":
        yield_function = ctypes.windll.kernel32.SwitchToThread
    else:
        yield_function = ctypes.pythonapi.sched_yield
    return ctypes.cast(yield_function, ctypes.c_void_p).value or 0


def _find_section(step: int, ends: Vector) -> int:
    offset, section = step % ends[-1], 0
    while offset >= ends[section]:
        section += 1
    return section


def _run_worker(
    start: int,
    stop: int,
    first_shard: int,
    yield_function: int,
    counters: Vector,
    segments: Matrix,
    first_phases: Vector,
    ends: Vector,
    halt: Vector,
) -> None:
    """Run one thread's replay loop. Empty `counters` mean single-threaded replay."""
    mode = flush_denormals()
    ticket = 0
    for step in range(start, stop):
        if atomic_read(halt, 0):
            # A lagging thread can read `halt` before the segment that set it has finished.
            while counters.size and _count_running_segments(counters):
                call_address(yield_function)
            break
        section = _find_section(step, ends)
        for phase in range(first_phases[section], first_phases[section + 1]):
            if counters.size:
                _run_phase(segments[phase], ticket, first_shard, counters, yield_function)
                ticket += 1
            else:
                for shard in range(segments.shape[1]):
                    replay_segment(segments[phase, shard])
    restore_float_mode(mode)


def _count_running_segments(counters: Vector) -> int:
    finished, claimed = atomic_read(counters, counters.size - COUNTER_STRIDE), 0
    for claim_index in range(0, counters.size - COUNTER_STRIDE, COUNTER_STRIDE):
        claimed += atomic_read(counters, claim_index)
    return claimed - finished


def _run_phase(
    segments: Vector, ticket: int, first_shard: int, counters: Vector, yield_function: int
) -> None:
    """Claim and run `segments`, starting at `first_shard` for cache locality, then synchronize."""
    shards = segments.size
    finished = shards * COUNTER_STRIDE
    for offset in range(shards):
        shard = (first_shard + offset) % shards
        index = shard * COUNTER_STRIDE
        if atomic_read(counters, index) == ticket and atomic_compare_and_increment(
            counters, index, ticket
        ):
            replay_segment(segments[shard])
            atomic_increment(counters, finished)
    spins = 0
    while atomic_read(counters, finished) < (ticket + 1) * shards:
        spins += 1
        if spins > SPINS_BEFORE_YIELDING:
            call_address(yield_function)
