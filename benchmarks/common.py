"""What the benchmarks share."""

import argparse
import os
import platform
import time

import numpy as np


def choose(cases, description, **options):
    """The cases named on the command line, or all of them, and any other options."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(cases)}")
    for name, settings in options.items():
        parser.add_argument(f"--{name}", **settings)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")
    return [cases[name] for name in arguments.cases or cases], arguments


def describe_machine():
    from llvmlite.binding import get_host_cpu_name

    from spdflow.kernels.backend.vector.lanes import DOUBLE

    print(
        f"{get_host_cpu_name()}, {os.cpu_count()} cores, {64 * DOUBLE.width}-bit vectors, "
        f"Python {platform.python_version()}\n"
    )


def timed(*functions, rounds=5):
    """Each function's best time. They take turns, so that a busy moment slows all alike, after a run to compile."""
    times = np.empty((rounds + 1, len(functions)))
    for turn in range(rounds + 1):
        for i, function in enumerate(functions):
            start = time.perf_counter()
            function()
            times[turn, i] = time.perf_counter() - start
    return times[1:].min(axis=0)


def report(case, found, target=""):
    print(f"{case:<62}{found:<52}{target}", flush=True)
