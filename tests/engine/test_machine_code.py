import os
import subprocess
import sys

SCRIPT = """
import logging, sys, types
import numpy as np
from nnfs_cli.engine import kernel

constants = types.ModuleType("constants")
constants.FACTOR = {factor}

def scale_value(x):
    return constants.FACTOR * x + {addend}

@kernel
def fill_output(out):
    out[0] = scale_value(out[0])

logging.basicConfig(stream=sys.stdout, format="%(message).9s")
logging.getLogger("nnfs_cli").setLevel(logging.INFO)
out = np.ones(1)
fill_output(out)
print(out[0], "numba" in sys.modules)
"""


def start_script(cache, addend=1.0, factor=1.0):
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT.format(addend=addend, factor=factor)],
        env=os.environ | {"NNET_CACHE_DIR": str(cache)},
        stdout=subprocess.PIPE,
        text=True,
    )


def run_script(cache, addend=1.0, factor=1.0):
    return start_script(cache, addend, factor).communicate()[0].split()


def test_kernel_cache_is_shared_and_invalidated(tmp_path):
    processes = [start_script(tmp_path) for _ in range(2)]
    assert all("2.0" in process.communicate()[0] for process in processes)
    assert run_script(tmp_path) == ["2.0", "False"]

    (stored,) = tmp_path.glob("fill_*")
    stored.write_bytes(stored.read_bytes()[:-100])
    assert run_script(tmp_path) == ["Compiling", "2.0", "True"]
    assert run_script(tmp_path, addend=2.0) == ["Compiling", "3.0", "True"]
    assert run_script(tmp_path, factor=4.0) == ["Compiling", "5.0", "True"]


def test_kernel_runs_with_unwritable_cache(tmp_path):
    (tmp_path / "file").touch()
    assert run_script(tmp_path / "file" / "cache") == ["Compiling", "2.0", "True"]


WIDTH_SCRIPT = """
import numpy as np
from nnfs_cli.engine import kernel
from nnfs_cli.engine.compile.primitives import make_zero_block

@kernel
def measure_block(out):
    out[0] = len(make_zero_block(out, 1)) * out.itemsize

measure_block(out := np.zeros(1))
print(int(out[0]))
"""


def test_vector_width_setting_selects_target(tmp_path):
    def measure_width(setting):
        env = os.environ | {"NNET_CACHE_DIR": str(tmp_path), "NNET_VECTOR_BYTES": setting}
        result = subprocess.run(
            [sys.executable, "-c", WIDTH_SCRIPT], env=env, capture_output=True, text=True
        )
        return result.stdout.strip() or result.stderr

    assert measure_width("") in ("16", "32", "64")
    assert measure_width("16") == "16"
    assert "NNET_VECTOR_BYTES is '128', but this processor supports only 16" in measure_width("128")


def test_compiled_and_cached_kernels_round_identically(tmp_path):
    script = """if True:
        import hashlib, math
        import numpy as np
        from nnfs_cli.engine import kernel

        @kernel
        def apply_functions(x, out):
            for i in range(x.size):
                out[0, i], out[1, i], out[2, i] = math.exp(x[i]), math.log(x[i]), math.tanh(x[i])

        out = np.zeros((3, 100_000))
        apply_functions(np.linspace(0.001, 20, 100_000), out)
        print(hashlib.sha256(out).hexdigest())
    """
    command, env = [sys.executable, "-c", script], os.environ | {"NNET_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.check_output(command, env=env) for _ in range(2))
    assert first == second
