"""`Lanes`: one number or truth value for each of several pixels, held in a vector register.

Arithmetic on `Lanes` computes nothing. It appends an instruction to the function being compiled, so Python's own
loops unroll and the result is vector code by construction. Every operation but `permuted` acts on each lane alone,
which is why a pixel's bits never depend on the pixels beside it in the register.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeAlias, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features

CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES


class Precision:
    """A register of floats of one size."""

    def __init__(self, dtype: type[np.floating]) -> None:
        self.info = np.finfo(dtype)
        self.width = (512 if "+avx512f" in CPU_FEATURES else 256) // self.info.bits
        elements = (
            ir.DoubleType() if self.info.bits == 64 else ir.FloatType(),
            ir.IntType(self.info.bits),
            ir.IntType(1),
        )
        self.floats, self.words, self.truths = (ir.VectorType(element, self.width) for element in elements)


Operand: TypeAlias = "Lanes | float | np.bool_"  # A constant is the same in every lane.

DOUBLE, SINGLE = Precision(np.float64), Precision(np.float32)

BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder", default=None)
PRECISION: ContextVar[Precision] = ContextVar("precision", default=DOUBLE)


def emit() -> ir.IRBuilder:
    """The instruction builder of the kernel being traced, or None outside one."""
    return BUILDER.get()


def lift(value: Operand) -> ir.Value:
    """The LLVM vector for `Lanes` or for a Python constant."""
    if isinstance(value, Lanes):
        return value.vector
    lanes = PRECISION.get()
    if isinstance(value, bool | np.bool_):
        return lanes.truths([int(value)] * lanes.width)
    return lanes.floats([float(value)] * lanes.width)


def converted(value: ir.Value, floats: ir.VectorType | None = None) -> ir.Value:
    """An LLVM vector of floats as another type of them: by default, the lanes' own."""
    floats = floats or PRECISION.get().floats
    return (emit().fpext if floats.element == ir.DoubleType() else emit().fptrunc)(value, floats)


def broadcast(scalar: ir.Value) -> ir.Value:
    """An LLVM scalar, repeated in every lane."""
    width = PRECISION.get().width
    first = emit().insert_element(ir.VectorType(scalar.type, width)(ir.Undefined), scalar, ir.IntType(32)(0))
    return emit().shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width)(None))


def _is(value: Operand, constant: int) -> bool:
    # The integers 0 and 1 fold away while tracing: a real matrix pays nothing for its imaginary parts.
    return type(value) is int and value == constant


def _arithmetic(instruction: str, a: Operand, b: Operand) -> Lanes:
    return Lanes(getattr(emit(), instruction)(lift(a), lift(b), flags=["contract"]))


def _comparison(symbol: str) -> Callable[[Lanes, Operand], Lanes]:
    return lambda a, b: Lanes(emit().fcmp_ordered(symbol, a.vector, lift(b)))


def _intrinsic(name: str, x: Lanes) -> Lanes:
    lanes = PRECISION.get()
    signature, suffix = ir.FunctionType(lanes.floats, [lanes.floats]), f"v{lanes.width}f{lanes.info.bits}"
    function = cgutils.get_or_insert_function(emit().module, signature, f"llvm.{name}.{suffix}")
    return Lanes(emit().call(function, [x.vector]))


class Lanes:
    """Behaves as a NumPy array with one value for each pixel, for the operations that kernels use."""

    def __init__(self, vector: ir.Value) -> None:
        self.vector = vector

    def __add__(self, other: Operand) -> Lanes:
        return self if _is(other, 0) else _arithmetic("fadd", self, other)

    def __sub__(self, other: Operand) -> Lanes:
        return self if _is(other, 0) else _arithmetic("fsub", self, other)

    def __rsub__(self, other: Operand) -> Lanes:
        return -self if _is(other, 0) else _arithmetic("fsub", other, self)

    def __mul__(self, other: Operand) -> Lanes:
        if _is(other, 0):
            return cast(Lanes, 0)  # It takes every operation that lanes do.
        return self if _is(other, 1) else _arithmetic("fmul", self, other)

    def __truediv__(self, other: Operand) -> Lanes:
        return _arithmetic("fdiv", self, other)

    def __rtruediv__(self, other: Operand) -> Lanes:
        return _arithmetic("fdiv", other, self)

    def __neg__(self) -> Lanes:
        return Lanes(emit().fneg(self.vector))

    def __abs__(self) -> Lanes:
        return _intrinsic("fabs", self)

    def __and__(self, other: Operand) -> Lanes:
        return Lanes(emit().and_(self.vector, lift(other)))

    def __or__(self, other: Operand) -> Lanes:
        return Lanes(emit().or_(self.vector, lift(other)))

    def __invert__(self) -> Lanes:
        return Lanes(emit().xor(self.vector, lift(True)))

    def __bool__(self) -> bool:
        raise TypeError("Lanes differ from pixel to pixel: use flow.where or flow.when, not `if`.")

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__ = _comparison("==")  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Operand) -> Operand:
        return _UFUNCS[ufunc](*(x if isinstance(x, Lanes) else Lanes(lift(x)) for x in inputs))


def select(condition: Operand, a: Operand, b: Operand) -> Lanes:
    return Lanes(emit().select(lift(condition), lift(a), lift(b)))


def permuted(value: Operand, order: list[int]) -> Lanes:
    """The one operation that mixes lanes. Only sums over a set of matrices use it, and no filter."""
    return Lanes(emit().shuffle_vector(lift(value), lift(value), ir.VectorType(ir.IntType(32), len(order))(order)))


def any_lane(condition: Operand) -> ir.Value:
    """An LLVM truth value, for a branch."""
    bits = ir.IntType(PRECISION.get().width)
    return emit().icmp_unsigned("!=", emit().bitcast(lift(condition), bits), bits(0))


def _words(value: int) -> ir.Value:
    return PRECISION.get().words([value] * PRECISION.get().width)


def _polynomial(x: Lanes, coefficients: list[float]) -> Lanes:
    """Even and odd powers apart, which halves the chain of dependent instructions."""
    square = x * x
    even = odd = x * 0
    for c in coefficients[::2][::-1]:
        even = square * even + c
    for c in coefficients[1::2][::-1]:
        odd = square * odd + c
    return x * odd + even


def _log(x: Lanes) -> Lanes:
    """x = 2^k m with m within √2 of 1, and log m = 2 atanh((m − 1)/(m + 1)). NaN unless x is positive and finite."""
    b, lanes = emit(), PRECISION.get()
    digits, bias = lanes.info.nmant, lanes.info.maxexp - 1
    bits = b.bitcast(x.vector, lanes.words)
    to_one = int(np.diff(np.array([math.sqrt(0.5), 1], lanes.info.dtype).view(f"i{lanes.info.bits // 8}"))[0])
    biased = b.lshr(b.add(bits, _words(to_one)), _words(digits))
    m = Lanes(b.bitcast(b.sub(bits, b.shl(b.sub(biased, _words(bias)), _words(digits))), lanes.floats))
    # AVX2 cannot convert 64-bit integers, so the exponent is read as the low bits of a power of two.
    k = Lanes(b.bitcast(b.or_(biased, b.bitcast(lift(2.0**digits), lanes.words)), lanes.floats)) - (2.0**digits + bias)
    z = (m - 1.0) / (m + 1.0)
    result = k * math.log(2) + z * _polynomial(z * z, [2 / (2 * p + 1) for p in range(digits // 5)])
    return select((x > 0.0) & (x < math.inf), result, math.nan)


def _exp(x: Lanes) -> Lanes:
    """2^k times the Taylor series of the remainder. The argument is held to where the result is a normal number."""
    b, lanes = emit(), PRECISION.get()
    digits, bias = lanes.info.nmant, lanes.info.maxexp - 1
    x = select(x < -0.68 * bias, -0.68 * bias, select(x > 0.68 * bias, 0.68 * bias, x))
    rounder = 1.5 * 2.0**digits + bias
    rounded = x * (1 / math.log(2)) + rounder
    k = rounded - rounder
    log2_high = float(np.float32(math.log(2)))
    remainder = x - k * log2_high - k * -1.904654299957768e-09  # log 2 less its float32 value
    power = Lanes(b.bitcast(b.shl(b.bitcast(rounded.vector, lanes.words), _words(digits)), lanes.floats))
    return power * _polynomial(remainder, [1 / math.factorial(p) for p in range(digits // 4 + 1)])


def _arccos(x: Lanes) -> Lanes:
    """Four times the arctangent of a quarter of the angle, whose series is short."""
    half = np.sqrt((1.0 - abs(x)) / (1.0 + abs(x)))
    z, terms = half / (1.0 + np.sqrt(1.0 + half * half)), PRECISION.get().info.nmant * 3 // 8
    angle = z * _polynomial(z * z, [4 * (-1) ** p / (2 * p + 1) for p in range(terms)])
    return select(x < 0.0, math.pi - angle, angle)


_UFUNCS: dict[np.ufunc, Callable[..., Operand]] = {
    np.add: Lanes.__add__,
    np.subtract: Lanes.__sub__,
    np.multiply: Lanes.__mul__,
    np.divide: Lanes.__truediv__,
    np.sqrt: lambda x: _intrinsic("sqrt", x),
    np.log: _log,
    np.exp: _exp,
    np.arccos: _arccos,
    # A NaN in the first argument comes through, as in NumPy.
    np.maximum: lambda a, b: select(a < b, b, a),
    np.minimum: lambda a, b: select(a > b, b, a),
}
