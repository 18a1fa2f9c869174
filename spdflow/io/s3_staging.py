"""Staging on S3, which cannot rename. The store is built under a prefix of its own, and then copied into place.

While it is copied, the root of the output is a pointer to that prefix, which `open` follows. So the change from the old
store to the new is one request. There is no lock to outlive a run: a later one sets its own pointer and deletes the
earlier one's prefix, which stops its copying.
"""

import errno
import hashlib
import json
import time
import uuid
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from spdflow.blocks.disk import record
from spdflow.errors import OutputExistsError, PassingFaultError, SpdflowError
from spdflow.io.formats import zarr_store
from spdflow.io.formats.zarr_store import POINTER, ROOT
from spdflow.io.read_errors import reading
from spdflow.io.sources import file_system
from spdflow.io.staging import Stage
from spdflow.model.provenance import fingerprint
from spdflow.model.types import Location

_AT_ONCE = 32
_ATTEMPTS = 4  # S3 answers 409 to a conditional write that meets any other request, and asks for another try.
_PAUSE_SECONDS = 0.2


class S3Stage(Stage):
    """The lock and the journal are on the driver's disk. Every request is for one key: the others take patterns."""

    @property
    def _url(self) -> str:
        return str(self.place)

    def _root(self) -> Path:
        self._system = file_system(self._url)
        place = f"{self._system.s3.meta.endpoint_url} {self._url}"
        return platformdirs.user_cache_path("spdflow") / f"{hashlib.sha256(place.encode()).hexdigest()[:16]}.partial"

    @property
    def draft(self) -> str:
        return self.shared("output")

    @property
    def _id(self) -> str:
        if not (self.folder / "id").exists():
            record(self.folder / "id", uuid.uuid4().hex[:12])
        return (self.folder / "id").read_text()

    def shared(self, name: str) -> str:
        return f"{zarr_store.staging_prefix(self._url, self._id)}/{name}"

    @property
    def is_ready(self) -> bool:
        """Not if another run has taken over since, or any of the draft is gone."""
        mark = self.folder / "ready"
        if not mark.exists():
            return False
        return (self.folder / "copied").exists() or mark.read_text() == self._listing()

    def mark_ready(self) -> None:
        record(self.folder / "ready", self._listing())

    def _listing(self) -> str:
        return json.dumps(sorted(zarr_store.files_in(self.draft)))

    def _discard(self, folders: list[Path]) -> None:
        ids = {(folder / "id").read_text() for folder in folders if (folder / "id").exists()}
        for folder in folders:
            (folder / "started").unlink(missing_ok=True)
        for id in ids and ids - {zarr_store.pointer_of(self._url).get("id")}:
            self._delete(id)
        super()._discard(folders)

    def _delete(self, id: str) -> None:
        prefix = zarr_store.staging_prefix(self._url, id)
        self._system.rm_file(f"{prefix}/output/{ROOT}")
        _for_each(self._system.rm_file, self._system.find(prefix))

    def mark_for_workers(self) -> str:
        """The mark is written as the output's root will be, so that a server that cannot fails before the work."""
        mark = self.shared(f"mark-{uuid.uuid4().hex}")
        self._put(mark, b"replaced", self._put(mark, b"created", None))
        return mark

    def check(self, paths: Collection[Location]) -> None:
        is_nested = any(f"{a}/".startswith(f"{b}/") for s in self.inputs for a, b in ((s, self._url), (self._url, s)))
        if is_nested or fingerprint(self._url) in self.fingerprints:
            raise OutputExistsError(f"{self._url} is, holds or is part of the input, which is never replaced.")
        bucket = "/".join(self._url.split("/")[:3])
        with reading(self._url):
            try:
                self._system.info(bucket)  # `exists` would take a busy server for a missing bucket.
            except FileNotFoundError as error:
                raise SpdflowError(f"The bucket {bucket} does not exist.") from error
            except PermissionError:
                pass  # A policy may allow one prefix of the bucket alone.
            if self._system.exists(self._url):
                self._check_existing(self._url, True, is_finished=not zarr_store.pointer_of(self._url))

    def publish(self) -> None:
        if (self.folder / "copied").exists() or not (self.folder / "id").exists():  # It is in place already.
            return
        system, draft, root = self._system, self.draft, f"{self._url}/{ROOT}"
        tag, earlier = self._tag(), zarr_store.pointer_of(self._url)
        new, old = zarr_store.files_in(draft), zarr_store.files_in(self._url)
        if ROOT not in new:
            raise PassingFaultError(f"Another run has written {self._url} meanwhile.")
        if old == new and self.is_resumable:  # A run was cut off just after its last request.
            return
        self.check([self._url])
        variables = sorted({name.partition("/")[0] for name in {*new, *old} - {ROOT}})
        pointer = {"zarr_format": 3, "node_type": POINTER, "id": self._id, "variables": variables}
        tag = self._put(root, json.dumps(pointer).encode(), tag)
        if earlier and earlier["id"] != self._id:
            self._delete(earlier["id"])

        def remove(name: str) -> None:
            if self._tag() != tag:
                raise PassingFaultError(f"Another run is writing {self._url}.")
            system.rm_file(f"{self._url}/{name}")

        _for_each(remove, old.keys() - new)
        _for_each(lambda name: system.cp_file(f"{draft}/{name}", f"{self._url}/{name}"), new.keys() - {ROOT})
        self._put(root, system.cat_file(f"{draft}/{ROOT}"), tag)
        record(self.folder / "copied", "")

    def _tag(self, key: str | None = None) -> str | None:
        """Return a key's, by default the root's. None if there is no such key."""
        try:
            return self._system.info(key or f"{self._url}/{ROOT}")["ETag"]
        except FileNotFoundError:
            return None

    def _put(self, key: str, content: bytes, tag: str | None) -> str:
        """Only if the key still has this tag. Returns its new one."""
        condition = {"IfMatch": tag} if tag else {"mode": "create"}
        attempt = 0
        while True:
            attempt += 1
            try:
                return self._system.pipe_file(key, content, **condition)["ETag"]
            except OSError as error:
                if error.errno == errno.ENOSYS:
                    raise SpdflowError(
                        f"The server of {self._url} takes no conditional writes, which keep two runs apart. "
                        "Save to a local path, and copy that."
                    ) from error
                now = self._tag(key)
                if now not in (tag, None) and self._system.cat_file(key) == content:
                    return str(now)  # It landed, though the answer was lost.
                if now != tag:
                    raise PassingFaultError(f"Another run is writing {self._url}.") from error
                if attempt == _ATTEMPTS or isinstance(error, PermissionError):
                    raise
            time.sleep(_PAUSE_SECONDS * attempt)


def _for_each(request: Callable[[str], object], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(request, sorted(names)))
