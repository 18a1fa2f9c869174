"""Compute a graph on whichever scheduler is active, and show how far it has got."""

import sys
from collections.abc import Mapping
from typing import Any

import dask
import dask.threaded
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from tqdm import tqdm

from spdflow.blocks import run
from spdflow.blocks.budget import active_client


def bar(title: str, chunks: int) -> tqdm:
    """Appears only once the work has taken two seconds."""
    watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    return tqdm(
        desc=title,
        total=chunks,
        unit="chunk",
        delay=2,
        leave=False,
        smoothing=0,
        mininterval=0.2 if watched else 10,
        disable=not (watched or run.current().shows_progress),
    )


def compute(graph: Any, result: Any, ticks: Mapping[Any, int], progress: tqdm) -> Any:
    """The value of the key `result`. The bar moves on as each of the keys `ticks` is done."""
    if client := active_client():
        from distributed import as_completed

        first, *futures = client.get(graph, [result, *ticks], sync=False)
        for future in as_completed(futures, loop=client.loop):
            future.result() if future.status != "finished" else progress.update(ticks[future.key])
        return first.result()

    watch = Callback(posttask=lambda key, *_: progress.update(ticks.get(key, 0)))
    get, callbacks = dask.base.get_scheduler() or dask.threaded.get, [*Callback.active, watch._callback]
    if get is not dask.threaded.get or dask.config.get("pool", None):
        return get(graph, [result, *ticks], callbacks=callbacks)[0]
    # A pool of our own, so that after an error no task is still writing while the caller cleans up.
    with dask.threaded.ContextAwareThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        return get(graph, [result, *ticks], callbacks=callbacks, pool=pool)[0]
