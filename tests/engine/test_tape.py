import gc
import platform

import numpy as np
import pytest

from nnfs_cli.engine import Program, Stage, barrier, interpreted, kernel


@kernel
def add_scaled(total, part, factor):
    for i in range(total.size):
        total[i] += factor * part[i]


@kernel
def increment_counter(counter, halt, limit):
    counter[0] += 1
    halt[0] = counter[0] >= limit


def test_kernel_runs_immediately_without_tape():
    total = np.zeros(3)
    add_scaled(total, np.arange(3.0), 0.1)
    assert total.tolist() == [0, 0.1, 0.2]


def test_recording_defers_calls_and_retains_arrays():
    total = np.zeros(1000)
    program = Program([([Stage(lambda _: add_scaled(total, np.ones(1000), 2.0))], 1)])
    gc.collect()
    allocations = [np.full(1000, np.nan) for _ in range(20)]
    assert not total.any()
    program.run(0, 3)
    assert (total == 6).all() and allocations


def test_kernel_rejects_strided_view():
    with pytest.raises(ValueError, match="contiguous"):
        add_scaled(np.zeros(6)[::2], np.ones(3), 1.0)


@pytest.mark.parametrize("mode", ["replayed", "eager", "interpreted"])
def test_program_repeats_sections_until_halted(mode):
    total, counter, halt = np.zeros(1), np.zeros(1, np.int64), np.zeros(1, np.int64)
    add = [Stage(lambda _: add_scaled(total, np.ones(1), 1.0))]
    program = Program(
        [(add, 3), ([Stage(lambda _: increment_counter(counter, halt, 5))], 1)], halt, mode
    )
    program.run(0, 6)
    assert (total[0], counter[0]) == (5, 1)
    program.run(6, 1000)
    assert (total[0], counter[0]) == (15, 5)


def test_shards_run_once_per_step_and_wait_at_barriers():
    counts, totals = np.zeros((5, 500)), np.zeros((5, 500))

    def run_shard(shard):
        add_scaled(counts[shard], np.ones(500), 1.0)
        barrier()
        add_scaled(totals[shard], counts[shard - 1], 1.0)

    program = Program([([Stage(run_shard, 5)], 1)])
    for start in range(0, 3000, 100):
        program.run(start, start + 100)
    assert (counts == 3000).all() and (totals == 3000 * 3001 / 2).all()


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="x86 only")
def test_denormals_are_flushed_only_inside_kernels():
    total, tiny = np.zeros(1, "f"), np.full(1, 1e-37, "f")
    add_scaled(total, tiny, 0.001)
    Program([([Stage(lambda _: add_scaled(total, tiny, 0.001))], 1)]).run()
    assert total[0] == 0 < tiny[0] * np.float32(0.001)


def test_replay_rereads_scalar():
    total, factor = np.zeros(1, "f"), np.array(2.0)
    program = Program([([Stage(lambda _: add_scaled(total, np.ones(1, "f"), factor))], 1)])
    program.run()
    factor[...] = 0.5
    program.run()
    assert total[0] == 2.5


def test_interpreted_kernel_prints_and_skips_empty_output(capsys):
    @kernel
    def print_value(value, out):
        print(value)

    with interpreted():
        print_value(np.array(1.5), out=np.zeros(1))
        print_value(2.5, out=np.zeros(0))
    assert capsys.readouterr().out == "1.5\n"
