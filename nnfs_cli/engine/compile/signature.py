"""Kernel argument types, and the packing of arguments into 64-bit words."""

import dis
import struct
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np


class ArrayType(NamedTuple):
    dtype: str
    ndim: int
    transposed: bool


# A function argument is part of the signature: inlined, with no argument words.
ArgumentType: TypeAlias = ArrayType | FunctionType | type
Signature: TypeAlias = tuple[ArgumentType, ...]


def pack_arguments(arguments: tuple[Any, ...]) -> tuple[Signature, list[int]]:
    """Return the signature of `arguments`, and their addresses, shapes and values as int64s."""
    signature: list[ArgumentType] = []
    words: list[int] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if not argument.flags.forc:
                raise ValueError(
                    f"kernel arrays must be contiguous, got strides {argument.strides}"
                )
            if not argument.ndim and argument.itemsize != 8:
                raise ValueError(f"a Scalar must have a 64-bit dtype, got {argument.dtype}")
            transposed = not argument.flags.c_contiguous
            signature.append(ArrayType(argument.dtype.char, argument.ndim, transposed))
            words += [argument.ctypes.data, *argument.shape]
        elif isinstance(argument, FunctionType):
            signature.append(argument)
        elif isinstance(argument, float | np.floating):
            signature.append(float)
            words += struct.unpack("q", struct.pack("d", argument))
        else:
            signature.append(int)
            words.append(argument.__index__())
    return tuple(signature), words


def get_precision(signature: Signature) -> type:
    """Return the dtype of the first floating-point array in `signature`, or float64."""
    for argument in signature:
        if isinstance(argument, ArrayType) and argument.ndim and argument.dtype in "fd":
            return np.dtype(argument.dtype).type
    return np.float64


@cache
def find_used_globals(function: FunctionType) -> dict[str, Any]:
    """Return the global functions and constants that `function` references."""
    scope, code = function.__globals__, dis.get_instructions(function)
    names = (instruction.argval for instruction in code if instruction.opname == "LOAD_GLOBAL")
    return {name: scope[name] for name in names if name in scope}
