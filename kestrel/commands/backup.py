"""Packs what a home cannot make again. The journal is copied as it is, of whichever release."""

import os
import sqlite3
import tarfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from kestrel.config.carry import named_files
from kestrel.config.home import Home
from kestrel.domain.errors import InputError, JournalError
from kestrel.publiclog.stamps import stamps_file
from kestrel.system.files import sync_folder


def back_up(home: Home, file: Path, say: Callable[[str], None]) -> None:
    """Write a .tgz that only its owner can read. A backup that fails leaves no file."""
    if os.path.lexists(file) or not file.parent.is_dir():
        raise InputError(f"{file} must be a new file, in a folder that exists: give another name")
    try:
        named = named_files(home)
    except InputError:
        named = []
        say("The settings cannot be read, so a file that they name outside config/ is left out.")
    parts = (
        *(home.root / name for name in (Path("config"), Path("rules"), *named)),
        *(home.binding, home.signing_key, home.halt_file, home.artefacts, home.audits),
        *(home.public_key, stamps_file(home.public_log)),
    )
    if any(part.resolve() in file.resolve().parents for part in parts):
        raise InputError(f"{file} is in a folder that is to be packed: name another")
    with TemporaryDirectory(prefix=".kestrel-backup-", dir=file.parent) as folder:
        (draft := Path(folder, "draft")).touch(0o600)
        with tarfile.open(draft, "w:gz", dereference=True, compresslevel=6) as archive:
            for own in filter(Path.exists, (home.state, home.logs)):
                archive.add(own, own.name, recursive=False)  # For their owner and mode.
            for part in parts:
                _add(archive, part, home.root)
            # Last, so that nothing above tells of a record that the journal lacks.
            if home.journal.exists():
                _copy_journal(home.journal, copy := Path(folder, "journal"))
                member = archive.gettarinfo(home.journal, str(home.journal.relative_to(home.root)))
                member.size = copy.stat().st_size
                with copy.open("rb") as content:
                    archive.addfile(member, content)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(file)
    sync_folder(file)


def _add(archive: tarfile.TarFile, path: Path, root: Path) -> None:
    with suppress(FileNotFoundError):  # Such as an editor's lock, which is a link to nothing.
        archive.add(path, path.relative_to(root), recursive=False)
        for inner in sorted(path.iterdir()) if path.is_dir() else ():
            if inner.suffix != ".partial":
                _add(archive, inner, root)


def _copy_journal(journal: Path, copy: Path) -> None:
    """A plain copy would miss the latest changes, which are in a second file."""
    try:
        with closing(sqlite3.connect(f"{journal.absolute().as_uri()}?mode=ro", uri=True)) as source:
            source.execute("VACUUM INTO ?", (str(copy.absolute()),))
    except sqlite3.Error as error:
        raise JournalError(f"{journal} cannot be copied, so there is no backup: {error}") from None
