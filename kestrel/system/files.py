"""Writes a file so that a reader finds all of it or none. A write that fails changes nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def file_state(path: Path) -> tuple[int, ...]:
    """Differs after any edit. Empty where the file cannot be seen."""
    try:
        status = path.stat()
    except OSError:
        return ()
    # The change time moves even where a copy keeps the size and the modification time.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def drafted(path: Path, *, shared: bool = False, overwrite: bool = True) -> Iterator[Path]:
    """Yields a hidden name to write to, which becomes `path` if the block ends well.

    A lone writer's draft has one name, so the next write clears what a crash left. Where `path`
    is `shared`, each writer has its own. Without `overwrite`, the first write wins.
    """
    writer = f".{os.urandom(6).hex()}" if shared else ""
    draft = path.with_name(f".{path.name}{writer}.partial")
    draft.unlink(missing_ok=True)
    try:
        yield draft
        if overwrite:
            draft.replace(path)
        else:
            with suppress(FileExistsError):
                os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(
    path: Path, content: bytes, mode: int = 0o666, *, shared: bool = False, overwrite: bool = True
) -> None:
    """Replace a file atomically and sync it. `mode` holds from the first byte."""
    with (
        drafted(path, shared=shared, overwrite=overwrite) as draft,
        open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file,
    ):
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    sync_folder(path)


def sync_folder(path: Path) -> None:
    """Make a file's coming or going outlast a power cut."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
