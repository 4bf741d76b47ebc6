"""Chains and signs public records."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import rfc8785

GENESIS = "0" * 64
MAX_LINE = 1 << 17
"""No record comes near this many bytes, so readers need never hold more."""

Signer = Callable[[str], str]
"""From a record's hash to its signature."""

# JSON lets these through raw, but terminals obey them and some readers split lines at them.
_OBEYED = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def record_hash(record: Mapping[str, Any]) -> str:
    hashed = {key: value for key, value in record.items() if key not in ("hash", "sig")}
    return hashlib.sha256(rfc8785.dumps(hashed)).hexdigest()


def seal(fields: Mapping[str, Any], prev: str, sign: Signer | None) -> tuple[str, str]:
    """The record's hash, and its line without the line break."""
    record = {**fields, "prev": prev}
    digest = record_hash(record)
    record |= {"hash": digest, "sig": sign(digest) if sign else None}
    line = json.dumps(record, ensure_ascii=False, separators=(",", ":"))
    return digest, _OBEYED.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


def parse_line(line: str | bytes) -> dict[str, Any] | None:
    """The record on a line, or None where the line is not shaped like one. Nothing is verified."""
    try:
        record = json.loads(line, object_pairs_hook=_without_repeats, parse_float=_number)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or type(record.get("seq")) is not int:
        return None
    linked = isinstance(record.get("prev"), str) and isinstance(record.get("hash"), str)
    return record if linked else None


def _number(text: str) -> float:
    """1.0 and 1 are one number to RFC 8785, and some tools save the one as the other."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Parsers differ on which of two equal keys counts, so one of them could be a lie."""
    values = dict(pairs)
    if len(values) != len(pairs):
        raise ValueError("a key is repeated")
    return values
