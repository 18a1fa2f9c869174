"""Staging on S3, which cannot rename. The store is built under a prefix of its own, and then copied into place."""

import hashlib
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import Any

import fsspec
import platformdirs

from spdflow.errors import OutputExistsError, SpdflowError
from spdflow.io.formats.zarr_store import ROOT
from spdflow.io.sources import reading
from spdflow.io.staging import Stage


class S3Stage(Stage):
    """The lock and the journal are on the driver's disk. A second lock, in the bucket, guards the copy."""

    def _root(self) -> Path:
        self._system = fsspec.filesystem("s3", use_listings_cache=False)
        place = f"{self._system.s3.meta.endpoint_url} {self.path}"
        return platformdirs.user_cache_path("spdflow") / hashlib.sha256(place.encode()).hexdigest()[:16]

    @property
    def draft(self) -> str:
        return self.shared("output")

    @property
    def for_workers(self) -> list[str]:
        return ["/".join(self.path.split("/")[:3])]

    def shared(self, name: str) -> str:
        record = self.folder / "prefix"
        if not record.exists() or not record.read_text():
            record.write_text(f"{self.path}.partial-{uuid.uuid4().hex[:12]}")
        return f"{record.read_text()}/{name}"

    def _discard(self, folders: list[Path]) -> None:
        prefixes = [(folder / "prefix").read_text() for folder in folders if (folder / "prefix").exists()]
        super()._discard(folders)
        for prefix in filter(None, prefixes):
            if self._system.exists(prefix):
                self._system.rm(prefix, recursive=True)

    def check(self, paths: Collection[Any]) -> None:
        if any(f"{a}/".startswith(f"{b}/") for s in self.inputs for a, b in ((s, self.path), (self.path, s))):
            raise OutputExistsError(f"{self.path} is, holds or is part of the input, which is never replaced.")
        bucket = self.for_workers[0]
        with reading(self.path):
            if not self._system.exists(bucket):
                raise SpdflowError(f"The bucket {bucket} does not exist, or these credentials cannot see it.")
            if self._system.exists(self.path):
                self._check_existing(self.path, True)

    def publish(self) -> None:
        system, draft, lock = self._system, self.draft, f"{self.path}.lock"
        if not system.exists(f"{draft}/{ROOT}"):  # It is in place already.
            return
        if not system.exists(lock) or system.cat_file(lock).decode() != draft:  # Otherwise our own copy was cut off.
            self.check([self.path])
            try:
                system.pipe_file(lock, draft.encode(), mode="create")
            except FileExistsError as error:
                raise OSError(f"Another run is putting {self.path} in place. If none is, delete {lock}") from error
        if system.exists(self.path):
            system.rm_file(f"{self.path}/{ROOT}")
            if rest := system.find(self.path):
                system.rm(rest)
        names = [key[len(draft) - len("s3://") + 1 :] for key in system.find(draft)]
        for batch in [name for name in names if name != ROOT], [ROOT]:
            system.copy([f"{draft}/{name}" for name in batch], [f"{self.path}/{name}" for name in batch], batch_size=64)
        system.rm([lock, f"{draft}/{ROOT}"])
