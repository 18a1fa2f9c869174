"""Keep BLAS to one thread while a kernel runs: threads belong to Dask, and BLAS's could change the bits."""

import functools
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import scipy.linalg  # noqa: F401  It brings a BLAS of its own, which the controller must find.
from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_lock = threading.Lock()
_this_thread = threading.local()
_users = 0
_shared = ExitStack()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Some BLAS libraries have a limit for each thread, and some have one for the process.

    The first thread in sets that one and the last out restores it. Both go through a keeper, since threadpoolctl lets
    only the thread that set a limit change it.
    """
    global _users
    if getattr(_this_thread, "is_limited", False):
        yield
        return
    with _lock:
        if not _users:
            keeper = _shared.enter_context(ThreadPoolExecutor(1))
            limit = keeper.submit(_controller().limit, limits=1, user_api="blas").result()
            _shared.callback(lambda: keeper.submit(limit.restore_original_limits).result())
        _users += 1
    try:
        with _controller().limit(limits=1, user_api="blas"):
            _this_thread.is_limited = True
            yield
    finally:
        _this_thread.is_limited = False
        with _lock:
            _users -= 1
            if not _users:
                _shared.close()
