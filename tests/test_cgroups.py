import os

import pytest

from nnfs_cli.data import limits
from nnfs_cli.engine import cores, count_available_cores
from nnfs_cli.utils import cgroups
from nnfs_cli.utils.errors import InputError

GIB = 2**30
V2 = "0::/jobs/7/step", "/", "cgroup2 cgroup2 rw"
V1 = "5:pids:/\n4:cpu,memory:/jobs/7/step\n0::/", "/", "cgroup cgroup rw,cpu,memory"
V1_DOCKER = "4:cpu,memory:/docker/abc/step", "/docker/abc", "cgroup cgroup rw,cpu,memory"
V2_DOCKER = "0::/", "/", "cgroup2 cgroup2 rw"


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    """Return a function that mocks this process's cgroups, on a host with 3 cores and 16 GiB."""

    def clear_caches():
        limits._get_memory_limit.cache_clear()
        cores._read_cpu_quotas.cache_clear()

    def mock_cgroups(system, files):
        groups, root, filesystem = system
        mount_point = tmp_path / "top"
        (tmp_path / "cgroup").write_text(groups + "\n")
        (tmp_path / "mountinfo").write_text(
            f"1 0 8:1 / / rw - ext4 /dev/sda rw\n"
            f"2 1 0:9 {root} {mount_point} rw shared:9 - {filesystem}\n"
        )
        for name, content in files.items():
            (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
            (mount_point / name).write_text(f"{content}\n")

    monkeypatch.setattr(cgroups, "PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr(limits, "_get_physical_memory", lambda: 16 * GIB)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 5}, raising=False)
    clear_caches()
    yield mock_cgroups
    clear_caches()


def make_quota_files(directory, microseconds):
    return {
        f"{directory}/cpu.cfs_quota_us": microseconds,
        f"{directory}/cpu.cfs_period_us": 100_000,
    }


@pytest.mark.parametrize(
    ("system", "files", "count"),
    [
        (V2_DOCKER, {"cpu.max": "50000 100000"}, 1),
        (V2_DOCKER, {"cpu.max": "max 100000"}, 3),
        (V2, {"jobs/cpu.max": "150000 100000", "jobs/7/step/cpu.max": "max 100000"}, 2),
        (V2, {"jobs/8/cpu.max": "100000 100000"}, 3),
        (V1, make_quota_files(".", -1) | make_quota_files("jobs/7", 200_000), 2),
        (V1_DOCKER, make_quota_files(".", 100_000) | make_quota_files("step", 200_000), 1),
    ],
)
def test_core_count_is_minimum_of_affinity_and_quotas(mock_cgroups, system, files, count):
    mock_cgroups(system, files)
    assert count_available_cores() == count


@pytest.mark.parametrize(
    ("system", "files", "size"),
    [
        (V2_DOCKER, {"memory.max": 2 * GIB}, 2),
        (V2, {"jobs/memory.max": 3 * GIB, "jobs/7/step/memory.max": "max"}, 3),
        (V1, {"memory.limit_in_bytes": 2**63 - 4096}, 16),
        (V1, {"jobs/memory.limit_in_bytes": 8 * GIB, "jobs/7/memory.limit_in_bytes": GIB}, 1),
        (V1_DOCKER, {"memory.limit_in_bytes": 4 * GIB, "step/memory.limit_in_bytes": GIB}, 1),
    ],
)
def test_memory_limit_is_minimum_of_host_and_cgroups(mock_cgroups, system, files, size):
    mock_cgroups(system, files)
    limits.check_memory("The table", size * GIB)
    with pytest.raises(InputError, match=f"the limit is {size}.0 GiB"):
        limits.check_memory("The table", size * GIB + 1)


def test_limits_default_to_host_without_cgroups(mock_cgroups):
    assert (count_available_cores(), limits._get_memory_limit()) == (3, 16 * GIB)


def test_memory_limit_uses_psutil_on_windows(monkeypatch):
    total = pytest.importorskip("psutil").virtual_memory().total
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "win32")
        patch.delattr(os, "sysconf", raising=False)
        assert limits._get_physical_memory() == total
