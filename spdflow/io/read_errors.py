"""What goes wrong while an input is read, said so that the user knows what to mend."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from spdflow.errors import MissingFileError, PassingFaultError, SpdflowError, is_passing
from spdflow.model.types import FilePath


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Libraries fail on a damaged file in many ways. Turn each into a refusal that names the file.

    A fault of the disk or the network is told apart, since the file may be sound.
    """
    try:
        yield
    except (SpdflowError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split())[:300] or type(error).__name__
        message = f"Cannot read {path}: {cause}"
        if isinstance(error, FileNotFoundError):
            raise MissingFileError(message) from error
        if is_passing(error) or _is_out_of_reach(path):
            raise PassingFaultError(f"{message.rstrip('.')}.") from error
        raise SpdflowError(message) from error


def _is_out_of_reach(path: FilePath) -> bool:
    """Ask the file system itself, since GDAL reports its faults in the same words as a damaged file."""
    try:
        if stat.S_ISREG(os.stat(path).st_mode):
            with open(path, "rb") as file:
                file.read(1)
    except (OSError, ValueError) as error:
        return is_passing(error)
    return False
