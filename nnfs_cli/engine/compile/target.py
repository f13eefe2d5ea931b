"""The compilation target: the host CPU, optionally with the vector width in NNET_VECTOR_BYTES."""

import os
import platform
from functools import cache
from typing import NamedTuple

from llvmlite import binding

from nnfs_cli.utils.errors import InputError

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
WIDTH_VARIABLE = "NNET_VECTOR_BYTES"


class Target(NamedTuple):
    name: str
    features: str  # as LLVM lists them: +avx2,-avx512f

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    @property
    def register_count(self) -> int:
        return 16 if IS_X86 and self.vector_bytes < 64 else 32


NARROWER_TARGETS = {32: Target("haswell", "+avx,+avx2,+fma"), 16: Target("nehalem", "")}


@cache
def get_target() -> Target:
    try:
        host = Target(binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list the features on every platform
        host = Target(binding.get_host_cpu_name(), "")
    choices = {str(n): target for n, target in NARROWER_TARGETS.items() if n < host.vector_bytes}
    choices[str(host.vector_bytes)] = host
    if (requested := os.environ.get(WIDTH_VARIABLE)) and requested not in choices:
        raise InputError(
            f"{WIDTH_VARIABLE} is {requested!r}, but this processor supports only "
            f"{' or '.join(sorted(choices))}. Change or unset the variable."
        )
    return choices[requested] if requested else host


def get_vector_bytes() -> int:
    """Return the size of a vector register in bytes."""
    return get_target().vector_bytes
