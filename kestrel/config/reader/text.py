"""A file's text, however an editor saved it. An encoding that would take a guess is refused."""

import codecs
import stat
from pathlib import Path

from kestrel.config.reader.mistakes import mistake_at, near_match

MAX_BYTES = 1_000_000

# UTF-32 comes first, as its mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Path) -> str:
    """With plain line feeds. Raises MistakesError."""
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
    return decode(data, str(path))


def decode(data: bytes, source: str) -> str:
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        cause = (
            "this is not UTF-8 (GBK, Big5 or a Windows code page, perhaps)"
            if encoding == "utf-8"
            else f"this is broken {encoding.upper()}, perhaps cut short"
        )
        raise mistake_at(source, line, f"{cause}: save the file as UTF-8") from None
    # Joining files leaves byte-order marks within, and DOS tools end a file with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows by the zero byte that stands beside each ASCII character.
    match [byte == 0 for byte in data[:4]]:
        case [False, True, False, True]:
            return "utf-16-le"
        case [True, False, True, False]:
            return "utf-16-be"
    return "utf-8"


def _how_to_restore(path: Path) -> str:
    if path.is_symlink():
        return "it is a link to nothing, so point it at a file"
    try:
        others = [other.name for other in path.parent.iterdir()]
    except OSError:
        others = []
    if misnamed := near_match(path.name, others, cutoff=0.8):
        return f"rename {misnamed} to {path.name}, if that is the one"
    return "restore it, or let `kestrel init` write the shipped one"
