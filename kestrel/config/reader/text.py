"""A file's text, however an editor saved it. An encoding that would take a guess is refused."""

import stat
from pathlib import Path

from kestrel.config.reader.mistakes import mistake_at, near_match
from kestrel.system.text import NotTextError, decode

MAX_BYTES = 1_000_000


def read_text(path: Path) -> str:
    """The file's text, with plain line feeds. Raises MistakesError."""
    try:
        # Opening a named pipe would block for ever.
        if not stat.S_ISREG(path.stat().st_mode):
            raise mistake_at(path, 1, "this is not a plain file: put a text file in its place")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise mistake_at(path, 1, f"the file is missing: {_how_to_restore(path)}") from None
    except OSError as error:
        message = f"the file cannot be read ({error.strerror}): check its path and permissions"
        raise mistake_at(path, 1, message) from None
    if len(data) > MAX_BYTES:
        raise mistake_at(path, 1, "the file is over 1 MB: check that it is the right one")
    return plain_text(data, str(path))


def plain_text(data: bytes, source: str) -> str:
    try:
        text = decode(data, source).text
    except NotTextError as error:
        raise mistake_at(source, error.line, error.CAUSE) from None
    # Joining files leaves byte-order marks within, and DOS tools end a file with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _how_to_restore(path: Path) -> str:
    if path.is_symlink():
        return "it is a link to nothing, so point it at a file"
    others = (other.name for other in path.parent.glob("*"))
    if misnamed := near_match(path.name, others, cutoff=0.8):
        return f"rename {misnamed} to {path.name}, if that is the one"
    return "restore it, or let `kestrel init` write the shipped one"
