"""Start or join a Dask cluster, and check that its workers can do the job before they are given it."""

import contextlib
import functools
import logging
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING

import dask

from spdflow.blocks.budget import PROCESS_BYTES, active_client
from spdflow.blocks.disk import using_temporary_folder
from spdflow.blocks.run import Requirements, running
from spdflow.errors import PassingFaultError, SpdflowError

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS, _WORKER_SECONDS = 10, 3
QUIET = {
    # Dask would have glibc return memory at every turn, and fetching it again costs more than a filter does.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
    # Its own watchfulness costs a few percent of a core in each process.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "2s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.scheduler.active-memory-manager.start": False,
}


@contextlib.contextmanager
def computing_on(workers: int | None, memory_limit: str | float | None, scheduler: str | None) -> Iterator[None]:
    """On local processes, on a scheduler's workers, or else on whatever Dask would use."""
    if scheduler is not None and (workers is not None or memory_limit is not None):
        raise SpdflowError("A scheduler brings its own workers, so leave out --workers and --memory-limit.")
    limit = None if memory_limit is None else _bytes(memory_limit)
    with contextlib.ExitStack() as stack:
        if scheduler is not None:
            stack.enter_context(_joined(scheduler))
        elif workers is not None:
            stack.enter_context(_started(workers, limit))
        else:
            stack.enter_context(running(memory_limit=limit))
        yield


def _bytes(limit: str | float) -> float:
    try:
        size = dask.utils.parse_bytes(limit)
    except ValueError as error:
        raise SpdflowError(f"The memory limit {limit!r} is not a size such as 2GB.") from error
    if size < PROCESS_BYTES + 1e8:
        raise SpdflowError(f"A memory limit of {limit} is too small: Python and the libraries need most of 400MB.")
    return size


@contextlib.contextmanager
def _joined(address: str) -> Iterator[None]:
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise SpdflowError(
            f"No Dask scheduler answers at {address.rpartition('@')[2]}. Check the address, and that it is running."
        ) from error
    with client:
        # Tiles are sized for the workers that are there. An adaptive cluster starts none until it is given work.
        with contextlib.suppress(TimeoutError):
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        yield


@contextlib.contextmanager
def _started(workers: int, limit: float | None) -> Iterator[None]:
    from distributed import Client, LocalCluster

    if workers < 1:
        raise SpdflowError(f"workers must be at least 1, not {workers}.")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with dask.config.set(QUIET), contextlib.ExitStack() as stack:
        with _deaf_to_interrupts(), using_temporary_folder():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=limit or "auto",
                silence_logs=logging.CRITICAL,
                **loopback,
            )
            stack.enter_context(cluster)
        stack.enter_context(Client(cluster))
        stack.enter_context(running(owns_workers=True))
        yield


@contextlib.contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Ctrl-C reaches every process of a terminal. Workers inherit this, so that we stop them, without tracebacks."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


@contextlib.contextmanager
def checked_workers(paths: Collection[str]) -> Iterator[None]:
    """Refuse a process that lacks this version of spdflow, or a worker that cannot see one of the paths.

    Those that are there are checked now. One that joins later checks itself, before its first result counts.
    """
    client = active_client()
    if client is None:
        yield
        return
    requirements = Requirements(version("spdflow"), tuple(paths))
    if fault := _fault_in_cluster(client, requirements):
        raise PassingFaultError(fault)
    try:
        with running(requirements=requirements):
            yield
    except Exception as error:
        # A worker that joined later may have failed before it could check itself, in words that blame the input.
        with contextlib.suppress(Exception):  # If the cluster is gone, the first error says so.
            fault = _fault_in_cluster(client, requirements)
        if fault:
            raise PassingFaultError(fault) from error
        raise


@functools.lru_cache(maxsize=8)
def check_this_worker(requirements: Requirements) -> None:
    """Refuse to work here unless the requirements are met. A success is remembered, so each tile may ask."""
    if fault := _fault_finder()(requirements.version, requirements.paths):
        raise PassingFaultError(f"A worker {fault}.")


def _fault_in_cluster(client: "Client", requirements: Requirements) -> str | None:
    find_fault = _fault_finder()
    if fault := client.run_on_scheduler(find_fault, requirements.version, ()):
        return f"The scheduler {fault}."
    for address, fault in client.run(find_fault, requirements.version, requirements.paths).items():
        if fault:
            return f"The worker at {address} {fault}."
    return None


def _fault_finder() -> Callable[[str, Collection[str]], str | None]:
    """Return a nested function, since that is sent by value and so runs where spdflow is not installed."""

    def find_fault(wanted: str, paths: Collection[str]) -> str | None:
        try:
            import fsspec

            import spdflow
        except ImportError:
            return f"has no spdflow. Install version {wanted} there"
        if spdflow.__version__ != wanted:
            return f"has spdflow {spdflow.__version__}. Install version {wanted} there"
        for path in paths:
            try:
                system, name = fsspec.url_to_fs(path)
                system.info(name)
            except Exception as error:
                shown = path
                if ".partial/" in path:  # The user knows a stage by its output's name.
                    shown = path.partition(".partial/")[0].replace("/.", "/")
                return (
                    f"cannot reach {shown} ({type(error).__name__}). "
                    "Use a shared file system, or S3 with credentials on each worker"
                )
        return None

    return find_fault
