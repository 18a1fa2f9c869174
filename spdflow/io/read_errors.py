"""What goes wrong while an input is read, said so that the user knows what to mend."""

from collections.abc import Iterator
from contextlib import contextmanager

from spdflow.errors import MissingFileError, SpdflowError
from spdflow.model.types import FilePath


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Libraries fail on a damaged file in many ways. Turn each into a refusal that names the file."""
    try:
        yield
    except (SpdflowError, MemoryError):
        raise
    except Exception as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else SpdflowError
        cause = " ".join(str(error.__cause__ or error).split())[:300] or type(error).__name__
        raise kind(f"Cannot read {path}: {cause}") from error
