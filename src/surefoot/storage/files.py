"""Learners, controllers and results, to a file and back."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from surefoot._inputs import float_dtype
from surefoot.storage import archive
from surefoot.storage.decoding import Decoder
from surefoot.storage.encoding import Encoder


def save(path: str | os.PathLike[str], obj: Any) -> None:
    """Write a learner, a controller, a result, or any tuple, list or dict of these, to one file.

    The file is replaced whole or not at all. It holds every number, but no code: `load` has to be
    given your own functions and classes again.
    """
    path, encoder = _path(path, "save(path, obj)"), Encoder()
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}. Name a file, in a folder that exists.")
    try:
        tree = encoder.node(obj)
    except RecursionError:
        raise ValueError("`obj` contains itself. Save it without that reference.") from None
    manifest = {"x64": bool(float_dtype() == np.float64), "needs": encoder.needs, "tree": tree}
    archive.write(path, manifest, encoder.arrays)


def load(path: str | os.PathLike[str], /, *, cast: bool = False, **yours: Any) -> Any:
    """What `save` wrote, in the same dtypes. Nothing that the file names is imported.

    Args:
        path: the file.
        cast: converts JAX arrays between 32 and 64 bits, to the precision that JAX is set to.
        yours: your own functions, each by the name of the argument that it was, and your own
            classes, by their names: `metric=around, Average=Average`. The error lists any missing.
    """
    path = _path(path, "load(path)")
    manifest, arrays = archive.read(path)
    return Decoder(path, arrays, yours, cast).load(manifest)


def _path(path: Any, usage: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(
            f"`path` must name a file, as in `{usage}`, not be a {type(path).__name__}."
        )
    return Path(path)
