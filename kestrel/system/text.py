"""Bytes that someone else saved, as text. What Kestrel wrote itself is plain UTF-8."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kestrel.domain.errors import InputError

_UNMARKED = ("utf_16_le", "utf_16_be")
UNICODE = ("utf_8", "utf_16", "utf_32", *_UNMARKED)


class Decoded(NamedTuple):
    text: str
    encoding: str


class NotTextError(InputError):
    CAUSE = (
        "this is not UTF-8 (GBK, Big5, a Windows code page or broken UTF-16, perhaps): "
        "save the file as UTF-8"
    )

    def __init__(self, source: object, data: bytes) -> None:
        self.line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        super().__init__(f"{source}:{self.line}: {self.CAUSE}")


def decode(data: bytes, source: object, encodings: Sequence[str] = UNICODE) -> Decoded:
    """Decode in the first of `encodings` that fits. Raises NotTextError."""
    from charset_normalizer import from_bytes

    # The library's threshold and ranking take short UTF-8 for UTF-16, so neither is used.
    matches = from_bytes(
        data,
        cp_isolation=list(encodings),
        threshold=math.inf,
        steps=1,
        chunk_size=4,
        preemptive_behaviour=False,
    )
    for match in sorted(matches, key=lambda match: encodings.index(match.encoding)):
        # Nearly any bytes fit UTF-16 with no mark, GBK's too: it must begin in Latin letters.
        start = str(match)[:2]
        if "\0" not in start and (match.encoding not in _UNMARKED or max(start) <= "\xff"):
            return Decoded(str(match), match.encoding)
    raise NotTextError(source, data)
