"""Atomic writes: a file or a folder ends up either whole or as it was before.

The work is done in a hidden scratch folder and renamed into place. The writer holds a lock on that folder, which the
system releases when the process dies. That is how a later writer tells a killed process's scratch from a live one's.
"""

import fcntl
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ns_common.errors import UserError


@contextmanager
def written(path: Path, scratch_in: Path | None = None) -> Iterator[Path]:
    """Gives a scratch path with the same file name, whose file replaces `path` if the block ends well.

    The scratch is made beside `path`, or in the folder `scratch_in`, which must be on the same file system.
    An OSError becomes a UserError that names `path`.
    """
    with _reporting(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_stale_scratch(path, scratch_in or path.parent)
        with _scratch(path, scratch_in or path.parent) as folder:
            scratch = folder / path.name
            yield scratch
            _flush(scratch)
            scratch.replace(path)


@contextmanager
def written_folder(path: Path) -> Iterator[Path]:
    """Gives an empty scratch folder, whose contents become those of `path` if the block ends well.

    `path` must be new or empty, which is checked before the block runs. A folder that exists is filled and not
    replaced, since it may be a mount point or someone's working directory. Its subfolders arrive before its files,
    so that a file such as transforms.json never names what is not there yet.
    """
    with _reporting(path):
        parent = path.resolve().parent
        parent.mkdir(parents=True, exist_ok=True)
        _remove_stale_scratch(path, parent)
        _remove_stale_scratch(path, path)
        exists = path.exists()
        if exists and (not path.is_dir() or any(path.iterdir())):
            raise UserError(f"{path} is not empty, and nothing is overwritten. Name a new folder.")
        with _scratch(path, path if exists else parent) as folder:
            yield folder
            for file in filter(Path.is_file, folder.rglob("*")):
                _flush(file)
            if exists:
                _move_contents(folder, path)
            else:
                folder.rename(path.resolve())


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error


def _scratch_prefix(path: Path) -> str:
    """Names `path` by a checksum, since its own name may already be as long as a name can be."""
    return f".partial-{zlib.crc32(os.fsencode(path.resolve().name)):08x}-"


@contextmanager
def _scratch(path: Path, parent: Path) -> Iterator[Path]:
    """Gives an empty folder in `parent` for the making of `path`, locked until it is removed again."""
    with TemporaryDirectory(prefix=_scratch_prefix(path), dir=parent.absolute(), ignore_cleanup_errors=True) as name:
        contents = Path(name, "contents")
        with Path(name, "lock").open("wb") as lock:
            with suppress(OSError):  # Where a file system has no locks, no scratch is ever taken for stale.
                fcntl.flock(lock, fcntl.LOCK_EX)
            contents.mkdir()
            yield contents


def _remove_stale_scratch(path: Path, parent: Path) -> None:
    """Removes what killed writers of `path` left in `parent`. A scratch has contents only once it is locked."""
    for contents in list(parent.glob(f"{_scratch_prefix(path)}*/contents")):
        with suppress(OSError), contents.with_name("lock").open("rb+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(contents.parent)


def _flush(path: Path) -> None:
    """Waits until the file is on the disk. Some file systems report only now that they are full."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _move_contents(source: Path, target: Path) -> None:
    """Moves everything in `source` to `target`, subfolders first, and moves it all back if that is cut short."""
    with ExitStack() as undo:
        for entry in sorted(source.iterdir(), key=lambda entry: (entry.is_file(), entry.name)):
            undo.callback(entry.rename(target / entry.name).rename, entry)
        undo.pop_all()
