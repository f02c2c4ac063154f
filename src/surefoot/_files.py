"""Writing a file so that a reader finds all of it or none."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

UNFINISHED = ".unfinished-"
"""Starts the name of a file that is still being written, or whose writer was killed."""


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which replaces `path` only once it is whole and on the disk."""
    draft = path.with_name(UNFINISHED + uuid.uuid4().hex)
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
