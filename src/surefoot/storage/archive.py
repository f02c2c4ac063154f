"""The container: a zip of one JSON manifest and NumPy's .npy files, each with a checksum."""

import io
import json
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from surefoot._files import atomic

VERSION = 1
_MANIFEST = "surefoot.json"


def damaged(path: Path, cause: object) -> ValueError:
    return ValueError(f"{path} is corrupt ({cause}). Restore it from a copy, or save it again.")


def too_new(path: Path, sign: str) -> ValueError:
    return ValueError(f"{path} comes from a newer Surefoot: {sign}. Upgrade Surefoot to load it.")


def write(path: Path, manifest: dict[str, Any], arrays: Sequence[np.ndarray]) -> None:
    text = json.dumps({"version": VERSION, "arrays": len(arrays), **manifest}, allow_nan=False)
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_entry(_MANIFEST, True), text)
        for index, array in enumerate(arrays):
            # Padding shrinks to nothing, but most numbers barely shrink and are slow to deflate.
            sample = array.flat[array.size // 2 : array.size // 2 + 4096].tobytes()
            entry = _entry(f"{index}.npy", 2 * len(zlib.compress(sample)) < len(sample))
            with archive.open(entry, "w", force_zip64=array.nbytes > 2**30) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _entry(name: str, deflate: bool) -> zipfile.ZipInfo:
    """An entry without a date, so that equal objects give equal files."""
    entry = zipfile.ZipInfo(name)
    entry.compress_type = zipfile.ZIP_DEFLATED if deflate else zipfile.ZIP_STORED
    entry.external_attr = 0o644 << 16
    return entry


def read(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    with path.open("rb") as file, _opened(path, file) as archive:
        manifest = _member(path, archive, _MANIFEST)
        if not isinstance(manifest, dict) or type(manifest.get("version")) is not int:
            raise damaged(path, "it states no version")
        if manifest["version"] > VERSION:
            sign = f"its format is version {manifest['version']}, and this release reads {VERSION}"
            raise too_new(path, sign)
        if type(count := manifest.get("arrays")) is not int:
            raise damaged(path, "it does not count its arrays")
        return manifest, [_member(path, archive, f"{index}.npy") for index in range(count)]


def _opened(path: Path, file: BinaryIO) -> zipfile.ZipFile:
    start = file.read(30 + len(_MANIFEST))
    # A zip's first entry has its name at byte 30, and its directory comes last.
    ours = b"PK\x03\x04".startswith(start[:4]) and _MANIFEST.encode().startswith(start[30:])
    foreign = ValueError(f"{path} is not a Surefoot file. `load` reads only what `save` wrote.")
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        if not ours:
            raise foreign from None
        size = file.seek(0, io.SEEK_END)
        file.seek(max(size - 22, 0))
        if file.read(4) == b"PK\x05\x06":
            raise damaged(path, error) from None
        raise ValueError(
            f"{path} is truncated: it ends after {size:,} bytes, without its directory. Copy it "
            "again, or save it again."
        ) from None
    if not ours and _MANIFEST not in archive.namelist():
        raise foreign
    return archive


def _member(path: Path, archive: zipfile.ZipFile, name: str) -> Any:
    try:
        # Reading it whole checks its CRC before anything in it is believed.
        data = archive.read(name)
        if name == _MANIFEST:
            return json.loads(data)
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except MemoryError:
        raise
    except Exception as error:  # Each decompressor and parser has errors of its own.
        raise damaged(path, f"{name} cannot be read: {error}") from None
