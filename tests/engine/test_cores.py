import ctypes
from types import SimpleNamespace

import pytest

from nnfs_cli.engine import count_available_cores, count_performance_cores


@pytest.mark.parametrize("performance_cores", [77, None])
def test_count_performance_cores_uses_sysctl_on_macos(performance_cores, monkeypatch):
    argument_types = (
        ctypes.c_char_p,
        ctypes.POINTER(ctypes.c_int),
        *[ctypes.c_void_p] * 2,
        ctypes.c_size_t,
    )

    @ctypes.CFUNCTYPE(ctypes.c_int, *argument_types)
    def sysctlbyname(name, value, *_):
        if performance_cores and name == b"hw.perflevel0.logicalcpu":
            value[0] = performance_cores
        return 0 if value[0] else -1

    monkeypatch.setattr(ctypes, "pythonapi", SimpleNamespace(sysctlbyname=sysctlbyname))
    assert count_performance_cores("darwin") == (performance_cores or count_available_cores())
    assert count_performance_cores("linux") == count_available_cores()
