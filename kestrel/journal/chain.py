"""Chains and signs public records."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import rfc8785

GENESIS = "0" * 64

Signer = Callable[[str], str]
"""From a record's hash to its signature."""

# JSON lets these through raw, but terminals obey them and some readers split lines at them.
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}


def record_hash(record: Mapping[str, Any]) -> str:
    hashed = {key: value for key, value in record.items() if key not in ("hash", "sig")}
    return hashlib.sha256(rfc8785.dumps(hashed)).hexdigest()


def seal(fields: Mapping[str, Any], prev: str, sign: Signer | None) -> tuple[str, str]:
    """The record's hash, and its line without the line break."""
    record = {**fields, "prev": prev}
    digest = record_hash(record)
    record |= {"hash": digest, "sig": sign(digest) if sign else None}
    return digest, json.dumps(record, ensure_ascii=False, separators=(",", ":")).translate(_ESCAPES)
