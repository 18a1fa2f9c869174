"""Hand tasks to Dask's active scheduler, and take each result as it comes."""

import contextlib
import itertools
import logging
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

import dask
import dask.threaded
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from dask.task_spec import Task

from spdflow.blocks import run
from spdflow.blocks.budget import at_most
from spdflow.errors import PassingFaultError

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")
_LOOK_SECONDS = 2.0  # Between looks at how many workers there are.
_PATIENCE = 120.0  # Seconds with no worker.


def locally(compute: Callable[..., T], *hooks: Callable[..., None]) -> T:
    """Call `compute(callbacks=..., pool=...)`, a scheduler of this machine. A hook is Dask's `posttask`."""
    callbacks = [*Callback.active, *((None, None, None, hook, None) for hook in hooks)]
    if dask.base.get_scheduler() not in (None, dask.threaded.get) or dask.config.get("pool", None):
        return compute(callbacks=callbacks)
    # A pool of our own, so that after an error no task is still writing while the caller cleans up.
    with dask.threaded.ContextAwareThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        return compute(callbacks=callbacks, pool=pool)


def on_threads(tasks: Sequence[Callable[[], T]], receive: Callable[[T], None], threads: int) -> None:
    """Dask keeps every result until the end, so each comes in a list that is emptied at once."""
    graph = {(key := f"tiles-{-i % 10**9:09}"): Task(key, _listed, task) for i, task in enumerate(tasks, 1)}
    get = dask.base.get_scheduler() or dask.threaded.get

    def take(_: object, result: list[T], *__: object) -> None:
        receive(result.pop())

    with at_most(threads):
        results = locally(lambda **options: get(graph, list(graph), **options), take)
    for result in filter(None, results):
        take(None, result)  # A scheduler that has no callbacks.


def _listed(task: Callable[[], T]) -> list[T]:
    return [task()]


class Stream(Generic[T]):
    """Keeps a cluster supplied with a bounded number of tasks. Nothing waits for a slow one, and new workers count."""

    def __init__(self, client: "Client") -> None:
        self._client, self._looked, self._threads, self._idle_since = client, -_LOOK_SECONDS, 0, time.monotonic()

    @property
    def threads(self) -> int:
        if (now := time.monotonic()) - self._looked >= _LOOK_SECONDS:
            self._looked, self._threads = now, sum(self._client.nthreads().values())
        return self._threads

    def run(self, futures: Iterator["Future"], most: Callable[[], int], receive: Callable[[T], None]) -> None:
        """Taking from `futures` submits a task. At most `most()` are under way."""
        running, ended = set["Future"](), queue.SimpleQueue["Future"]()
        try:
            while True:
                for future in itertools.islice(futures, max(most() - len(running), 0)):
                    running.add(future)
                    future.add_done_callback(ended.put)
                if not running:
                    return
                batch = []
                with contextlib.suppress(queue.Empty):
                    batch = [ended.get(timeout=_LOOK_SECONDS), *(ended.get() for _ in range(ended.qsize()))]
                for result in self._client.gather(batch) if batch else ():
                    receive(result)
                running.difference_update(batch)
                self._check_for_workers()
        finally:
            if running:
                with contextlib.suppress(Exception):  # The error that brought us here says more.
                    self._client.cancel(list(running))

    def _check_for_workers(self) -> None:
        """A cluster of the user's may be waiting in a queue, or scaling up for these very tasks."""
        now = time.monotonic()
        if self.threads:
            self._idle_since = now
        elif now - self._idle_since > _PATIENCE:
            if run.current().owns_workers:
                raise PassingFaultError(f"A worker stopped, and none has started in {_PATIENCE:.0f} s.")
            self._idle_since = now
            logging.getLogger("spdflow").warning("The cluster has no worker. Waiting for one.")
