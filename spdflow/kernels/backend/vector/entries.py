"""Complex numbers on lanes: the entries of a small matrix. A real one has the integer 0 as its imaginary part."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from spdflow.kernels.backend.flow import Value


class Entry(NamedTuple):
    re: Value
    im: Value = 0

    def conj(self) -> Entry:
        return Entry(self.re, -self.im)

    def times(self, factor: Value) -> Entry:
        return Entry(self.re * factor, self.im * factor)

    def abs2(self) -> Value:
        return self.re * self.re + self.im * self.im


ZERO = Entry(0)
ONE = Entry(1)


def dot(pairs: Iterable[tuple[Entry, Entry]], start: Entry = ZERO) -> Entry:
    """start + Σ a b, in an order that compiles to fused multiply-adds alone."""
    re, im = start
    for a, b in pairs:
        re = re + a.re * b.re - a.im * b.im
        im = im + a.re * b.im + a.im * b.re
    return Entry(re, im)


def minus(a: Entry) -> Entry:
    return Entry(-a.re, -a.im)
