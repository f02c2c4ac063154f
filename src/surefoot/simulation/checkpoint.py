"""A folder that keeps a study's finished trials.

Version 1 of the format is `study.json`, which says what study this is and never changes, and any
number of `trials-<first job>-<checksum>.npz`. Each of those holds `jobs`, and `leaf_0`, `leaf_1`, …
with a row for each job. No file refers to a chunk, so each appears whole or not at all.
"""

import contextlib
import hashlib
import io
import json
import os
import re
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from surefoot._files import UNFINISHED, atomic
from surefoot.simulation.batches import Results, where

VERSION = 1
_FORMAT = "surefoot study"
_MANIFEST = "study.json"
_CHUNK = re.compile(r"trials-(\d+)-([0-9a-f]+)\.npz")
_CHUNK_BYTES = 2**23
_LIBRARIES = "jax", "jaxlib", "surefoot", "diffrax", "equinox", "optax"
_PARTS = {
    "key": "another key",
    "args": "other `args`",
    "grid": "another grid",
    "results": "results of other names, shapes or types",
    "program": "another trial function, or other captured values",
}


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold a lock on `folder`, which the system releases even if the process is killed."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, but a checkpoint needs a folder. Choose another.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(
            f"Another study is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    try:
        for draft in folder.glob(UNFINISHED + "*"):
            if draft.is_file():
                draft.unlink()
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def resumed(folder: Any, identity: dict[str, Any], results: Results) -> Iterator["Checkpoint"]:
    """Read what `folder` holds into `results`, and add to it however the block ends."""
    if not isinstance(folder, str | os.PathLike) or folder == "":
        raise ValueError(f"`checkpoint` must be the path of a folder, not {folder!r}.")
    folder = Path(folder).expanduser().absolute()
    with sole_writer(folder):
        checkpoint = Checkpoint(folder, identity, results)
        try:
            yield checkpoint
        finally:
            checkpoint.save()


class Checkpoint:
    """An open folder, and which of the results it holds."""

    def __init__(self, folder: Path, identity: dict[str, Any], results: Results) -> None:
        self.folder, self.results, self.study = folder, results, _checksum(identity)
        chunks = [found for name in sorted(os.listdir(folder)) if (found := _CHUNK.fullmatch(name))]
        if (folder / _MANIFEST).exists():
            _check(folder / _MANIFEST, identity)
        elif chunks:
            raise ValueError(
                f"{folder} holds trials, but its {_MANIFEST} is missing, so their study is "
                "unknown. Restore that file, or choose another folder."
            )
        else:
            manifest = {"format": _FORMAT, "version": VERSION, "study": identity}
            manifest |= {"checksum": self.study, "libraries": _libraries()}
            self._write(_MANIFEST, json.dumps(manifest, indent=1).encode())
        for chunk in chunks:
            if int(chunk[1]) < len(results.done):
                self._read(folder / chunk[0], chunk[2])
        self.saved, self.began = results.done.copy(), time.monotonic()
        self.due = self.began

    def save_if_due(self) -> None:
        """A young study saves often and an old one each minute, if that takes 2% of the time."""
        start = time.monotonic()
        if start >= self.due:
            self.save()
            now = time.monotonic()
            self.due = now + max(0.25, min((now - self.began) / 20, 60), 50 * (now - start))

    def save(self) -> None:
        for jobs in self.results.pieces(where(self.results.done & ~self.saved), _CHUNK_BYTES):
            rows: Any = {f"leaf_{i}": leaf[jobs] for i, leaf in enumerate(self.results.leaves)}
            np.savez(file := io.BytesIO(), jobs=jobs, **rows)
            data = file.getvalue()
            self._write(f"trials-{jobs[0]:010d}-{self._signature(data)}.npz", data)
            self.saved[jobs] = True

    def _signature(self, data: bytes) -> str:
        """It covers the study too, so a chunk from another folder fails it."""
        total = hashlib.sha256(self.study.encode())
        total.update(data)
        return total.hexdigest()[:32]

    def _write(self, name: str, data: bytes) -> None:
        try:
            with atomic(self.folder / name) as file:
                file.write(data)
        except OSError as error:
            message = (
                f"Could not write to {self.folder}: {error.strerror or error}. What it holds is "
                "intact, so mend the cause and run the study again."
            )
            raise OSError(*([error.errno] if error.errno else []), message) from error

    def _read(self, path: Path, signature: str) -> None:
        data = path.read_bytes()
        if self._signature(data) != signature:
            raise ValueError(
                f"{path} fails its checksum: it is truncated, corrupt or from another study. "
                "Delete it, and its trials will run again."
            )
        with np.load(io.BytesIO(data), allow_pickle=False) as chunk:
            jobs = chunk["jobs"]
            wanted = jobs < len(self.results.done)
            # The view restores the types that NumPy stores as raw bytes, such as bfloat16.
            leaves = enumerate(self.results.leaves)
            self.results.put(
                jobs[wanted], [chunk[f"leaf_{i}"][wanted].view(a.dtype) for i, a in leaves]
            )


def _checksum(identity: Any) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


def _libraries() -> dict[str, str]:
    found = {}
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _check(path: Path, identity: dict[str, Any]) -> None:
    try:
        manifest = json.loads(path.read_bytes())
        is_newer = manifest["format"] == _FORMAT and manifest["version"] > VERSION
        is_sound = is_newer or (
            (manifest["format"], manifest["version"]) == (_FORMAT, VERSION)
            and manifest["checksum"] == _checksum(manifest["study"])
            and isinstance(manifest["libraries"], dict)
        )
    except (ValueError, KeyError, TypeError):
        manifest, is_newer, is_sound = {}, False, False
    if not is_sound:
        raise ValueError(
            f"{path} is truncated, corrupt or not a Surefoot study. Restore it, or choose another "
            "folder."
        )
    if is_newer:
        raise ValueError(
            f"{path} has format version {manifest['version']}, which is newer than version "
            f"{VERSION}. Upgrade Surefoot to read it."
        )
    part = next((part for part in _PARTS if manifest["study"].get(part) != identity[part]), None)
    if part is None:
        return
    cure, now = "Undo the change", _libraries()
    then = [f"{name} {v}" for name, v in manifest["libraries"].items() if now.get(name) != v]
    if then and part in ("results", "program"):
        cure = (
            f"It was written with {', '.join(then)}, and another version can trace the same code "
            "to another program. Install what it was written with"
        )
    raise ValueError(
        f"{path.parent} holds a different study, with {_PARTS[part]}. {cure}, or choose another "
        "folder."
    )
