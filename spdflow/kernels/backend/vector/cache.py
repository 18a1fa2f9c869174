"""numba's cache on disk, made safe to lose: what is damaged is compiled again, and what cannot be saved is skipped."""

import contextlib
import hashlib
import pickle
from collections.abc import Callable

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps


class _CheckedFiles(IndexDataCacheFile):
    """Each entry has a checksum, since damaged machine code would load and then crash the process."""

    def save(self, key: object, data: object) -> None:
        content = dumps((key, data))
        super().save(key, (hashlib.sha256(content).digest(), content))

    def load(self, key: object) -> object | None:
        try:
            checksum, content = super().load(key)
        except Exception:  # There is no entry, or it is damaged, which pickle reports in many ways.
            return None
        if hashlib.sha256(content).digest() != checksum:
            return None
        saved_key, data = pickle.loads(content)
        # An index that was started anew may name a file that still holds the code for other types.
        return data if saved_key == key else None

    def _load_index(self) -> dict[object, str]:
        try:
            return super()._load_index()
        except Exception:  # The next save writes a new one.
            return {}


class TolerantCache(FunctionCache):
    """The cache of one function, whose faults cost only the time to compile."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(
            cache_path=self.cache_path,
            filename_base=self._impl.filename_base,
            source_stamp=self._impl.locator.get_source_stamp(),
        )

    def save_overload(self, sig: object, data: object) -> None:
        with contextlib.suppress(OSError):  # A full disk, for one.
            super().save_overload(sig, data)
