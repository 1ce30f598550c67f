"""Files that survive a kill or a full disk, on a local disk or in a bucket."""

import contextlib
import hashlib
import json
import os
import pathlib
import shutil
import uuid
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import platformdirs
from etils import epath

from sbnmt_jax.errors import UserError

# Where TensorFlow is installed, epath would otherwise import it to reach a bucket.
os.environ.setdefault("EPATH_USE_TF", "0")

_PARTIAL = ".sbnmt-partial"


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def locate(path: epath.PathLike) -> epath.Path:
    """The absolute form of a path that a user gave."""
    if not is_remote(path):
        return epath.Path(pathlib.Path(path).expanduser().resolve())
    import fsspec

    # A cached listing would hide what other hosts and runs have written since.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    return epath.Path(path)


def cache_folder(name: str) -> epath.Path:
    """For what can be made again: downloads, compiled programs, copies from a bucket."""
    folder = locate(os.environ.get("SBNMT_CACHE") or platformdirs.user_cache_dir("sbnmt")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _partial(path: epath.Path) -> epath.Path:
    folder = cache_folder("transfers") if is_remote(path) else path.parent
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f".{path.name[:40]}.{uuid.uuid4().hex[:8]}{_PARTIAL}"


def remove_partial(folder: epath.Path) -> None:
    """Frees the space taken by writes that a kill cut short."""
    if not is_remote(folder):
        for path in list(pathlib.Path(folder).rglob(f".*{_PARTIAL}")):
            remove(epath.Path(path))


@contextlib.contextmanager
def replacing(path: epath.Path) -> Iterator[IO[bytes]]:
    """The file appears whole when the block ends. After a failure, what was there remains."""
    partial = _partial(path)
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if is_remote(path):
            partial.copy(path, overwrite=True)  # An object appears only once it is uploaded.
        else:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, partial)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def building(folder: epath.Path) -> Iterator[epath.Path]:
    """A local folder to fill, which then becomes `folder`: at once, or in a bucket file by file."""
    partial = _partial(folder)
    partial.mkdir()
    try:
        yield partial
        if is_remote(folder):
            copy_tree(partial, folder)
        else:
            partial.replace(folder)
    finally:
        remove(partial)


@contextlib.contextmanager
def fetched(folder: epath.Path) -> Iterator[epath.Path]:
    """The folder itself if it is local, and otherwise a local copy for the time of the block."""
    if not is_remote(folder):
        yield folder
        return
    partial = _partial(folder)
    try:
        copy_tree(folder, partial)
        yield partial
    finally:
        remove(partial)


def write(path: epath.Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def copy_tree(source: epath.Path, destination: epath.Path) -> None:
    for child in children(source):
        if child.is_dir():
            copy_tree(child, destination / child.name)
        else:
            copy(child, destination / child.name)


def copy(source: epath.Path, destination: epath.Path) -> None:
    with source.open("rb") as original, replacing(destination) as file:
        shutil.copyfileobj(original, file, 1 << 24)


def children(folder: epath.Path) -> list[epath.Path]:
    """In name order. A bucket has no empty folders, so a missing folder counts as empty."""
    return sorted(folder.iterdir()) if folder.exists() else []


def remove(path: epath.Path) -> None:
    """A file or a whole folder, if it is there."""
    if path.is_dir():
        path.rmtree()
    else:
        path.unlink(missing_ok=True)


def write_json(path: epath.Path, value: object) -> None:
    write(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error


def check_format(path: epath.Path, stored: object, newest: int) -> None:
    if not isinstance(stored, int) or not 1 <= stored <= newest:
        raise UserError(
            f"{path} has format {stored}, and this release reads formats up to {newest}. "
            "Upgrade sbnmt-jax."
        )


def digest(path: epath.Path) -> str:
    with path.open("rb") as file:
        hasher = hashlib.sha256()
        while block := file.read(1 << 22):
            hasher.update(block)
    return hasher.hexdigest()


def mapped(path: epath.Path, dtype: np.dtype) -> np.ndarray:
    """A flat array mapped from its file. A bucket has no mmap, so its files are cached first."""
    if is_remote(path):
        stat = path.stat()
        name = hashlib.sha256(f"{path} {stat.length} {stat.mtime}".encode()).hexdigest()
        cached = cache_folder("stores") / name
        if not cached.exists():
            copy(path, cached)
        path = cached
    if path.stat().length == 0:
        return np.empty(0, dtype)
    return np.asarray(np.memmap(os.fspath(path), dtype, mode="r"))
