"""Elementary functions for kernels.

Float32 uses polynomial approximations, which vectorise and are accurate to a few ULPs. Float64 uses
libm.
"""

import math

import numpy as np

from nnfs_cli.engine.compile.primitives import exp2, is_float32

LOG2_E = math.log2(math.e)
LN2_HIGH = 0.693359375  # few significant bits, so that integer multiples are exact
LN2_LOW = math.log(2) - LN2_HIGH
TAU = math.tau
MAX_EXPONENT = 709.78  # math.exp raises OverflowError above this value


def _split_exp(x: float) -> tuple[float, float]:
    """Return (scale, remainder) such that exp(x) = scale * (1 + remainder) and scale = 2^n."""
    x = -88.0 if x < -88.0 else 88.0 if x > 88.0 else x
    n = np.rint(x * LOG2_E)
    r = x - n * LN2_HIGH - n * LN2_LOW
    series = 1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))
    return exp2(n), r + r * r * series


def exp(x: float) -> float:
    if not is_float32(x):
        return math.exp(MAX_EXPONENT if x > MAX_EXPONENT else x)
    scale, remainder = _split_exp(x)
    return scale * remainder + scale


def expm1(x: float) -> float:
    """Return exp(x) - 1, without cancellation near 0."""
    if not is_float32(x):
        return math.expm1(MAX_EXPONENT if x > MAX_EXPONENT else x)
    scale, remainder = _split_exp(x)
    return scale * remainder + (scale - 1.0)


def sigmoid(x: float) -> float:
    return 1.0 / (1.0 + exp(-x))


def tanh(x: float) -> float:
    if not is_float32(x):
        return math.tanh(x)
    numerator = expm1(2.0 * (10.0 if x > 10.0 else x))
    return numerator / (numerator + 2.0)


def softplus(x: float) -> float:
    """Return log(1 + exp(x)) as max(x, 0) + log(1 + exp(-|x|)), to avoid overflow."""
    positive_part, exponential = 0.0 if x < 0.0 else x, exp(-abs(x))
    if not is_float32(x):
        return positive_part + math.log1p(exponential)
    s = exponential / (2.0 + exponential)  # log(1 + exponential) = 2 atanh(s), and s is at most 1/3
    q = s * s
    series = 1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q * (1 / 11 + q * (1 / 13)))))
    return positive_part + 2.0 * (s + s * q * series)


def normal_cdf(x: float) -> float:
    """Return P(N(0, 1) < x). Float32 uses Abramowitz and Stegun, formula 26.2.17."""
    if not is_float32(x):
        return 0.5 * math.erfc(-x / math.sqrt(2.0))
    t = 1.0 / (1.0 + 0.2316419 * abs(x))
    series = 0.31938153 + t * (
        -0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))
    )
    tail = normal_pdf(x) * t * series
    return tail if x < 0.0 else 1.0 - tail


def normal_pdf(x: float) -> float:
    return exp(-0.5 * x * x) * (1.0 / math.sqrt(TAU))


def sin_2pi(turns: float) -> float:
    """Return sin(2 * pi * `turns`)."""
    if not is_float32(turns):
        return np.sin(TAU * turns)
    turns -= np.rint(turns)
    reflected = math.copysign(0.5, turns) - turns
    x = TAU * (reflected if abs(turns) > 0.25 else turns)
    q = x * x
    series = -1 / 6 + q * (1 / 120 + q * (-1 / 5040 + q * (1 / 362880 + q * (-1 / 39916800))))
    return x + x * q * series


def cos_2pi(turns: float) -> float:
    return sin_2pi(turns + 0.25)


def sign(x: float) -> float:
    return 1.0 if x > 0.0 else -1.0 if x < 0.0 else 0.0
