"""Checks a public log as a stream, and names the first record that is not as it was written."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kestrel.domain.errors import InputError
from kestrel.publiclog.chain import GENESIS, parse_line, record_hash
from kestrel.publiclog.keys import is_signed_by
from kestrel.publiclog.record import VERSION
from kestrel.publiclog.source import open_log, read_key

Kind = Literal["changed", "dropped", "added", "moved", "torn", "signature", "cut", "rewritten"]


@dataclass(frozen=True, slots=True)
class Fault:
    kind: Kind
    seq: int
    """The first record concerned."""
    line: int | None
    message: str


@dataclass(frozen=True, slots=True)
class Verification:
    records: int
    """How many records are sound, before any fault."""
    head: str | None
    """The last of those, as SEQ:HASH. Pin it next time."""
    key: str | None
    """The public key against which signatures were checked."""
    signatures: Literal["pinned", "unpinned", "unchecked", "unsigned"]
    """Whether the key was given, came with the log, was not found, or is not needed (a replay)."""
    fault: Fault | None

    @property
    def ok(self) -> bool:
        return self.fault is None


@dataclass(frozen=True, slots=True)
class _Line:
    number: int
    record: dict[str, Any] | None
    ended: bool


def verify_log(
    source: str | Path, key: str | Path | None = None, head: str | None = None
) -> Verification:
    """Check a log file, a folder that holds one, or the address of a feed or an export.

    `key` pins the public key, as hex or as a file; otherwise the one beside the log is used.
    `head` pins a record seen earlier, as SEQ:HASH or HASH. Raises InputError if the log cannot be
    read; a log that fails the check comes back with a `fault`.
    """
    pin, pinned_key = _read_pin(head), None if key is None else read_key(key)
    with open_log(source, with_key=pinned_key is None) as (texts, key_beside):
        chain = _Chain(pinned_key or key_beside)
        fault = _first_fault(chain, _lines(texts), pin)
    keyless: Literal["unchecked", "unsigned"] = "unchecked" if chain.signed else "unsigned"
    return Verification(
        chain.seq,
        f"{chain.seq}:{chain.hash}" if chain.seq else None,
        chain.key,
        "pinned" if pinned_key else "unpinned" if key_beside else keyless,
        fault,
    )


def record_flaw(record: dict[str, Any], key: str | None) -> tuple[Kind, str] | None:
    """What is wrong with a record by itself, wherever it stands."""
    try:
        intact = record_hash(record) == record["hash"]
    except (ValueError, RecursionError):
        intact = False
    if not intact or "sig" not in record:
        return "changed", "was changed: its hash does not match its content"
    if record["sig"] is None:
        if record.get("mode") != "replay":
            return "signature", "was changed: its signature has been removed"
        if key:
            return "signature", "is an unsigned replay record, so the public key does not cover it"
    elif key and not is_signed_by(key, record):
        return "signature", "was changed, or is from another log: this key did not sign it"
    return None


@dataclass(slots=True)
class _Chain:
    """The sound records so far."""

    key: str | None
    seq: int = 0
    hash: str = GENESIS
    signed: bool = False

    def takes(self, record: dict[str, Any] | None) -> bool:
        if record is None or record["seq"] != self.seq + 1 or record["prev"] != self.hash:
            return False
        return record_flaw(record, self.key) is None


def _first_fault(
    chain: _Chain, lines: Iterator[_Line], pin: tuple[int | None, str] | None
) -> Fault | None:
    for line in lines:
        record = line.record
        if record is None or not chain.takes(record):
            return _diagnose(chain, line, lines)
        if record.get("v") != VERSION:
            raise InputError(f"record {record['seq']} is not of format {VERSION}: upgrade Kestrel")
        if pin and pin[1] == record["hash"] and pin[0] in (None, record["seq"]):
            pin = None
        elif pin and pin[0] == record["seq"]:
            message = f"record {pin[0]} is not the pinned one: it or an earlier one was rewritten"
            return Fault("rewritten", record["seq"], line.number, message)
        chain.seq, chain.hash = record["seq"], record["hash"]
        chain.signed |= record["sig"] is not None
    if pin is None:
        return None
    if pin[0] is None:
        message = f"none of the {chain.seq} records has the pinned hash: it was cut or rewritten"
    else:
        message = f"record {chain.seq + 1} was dropped: the log ends short of the pinned {pin[0]}"
    return Fault("cut", chain.seq + 1, None, message)


def _diagnose(chain: _Chain, line: _Line, rest: Iterator[_Line]) -> Fault:
    """Say what happened at `line`, where the chain's next record should have been."""
    seq, record, after = chain.seq + 1, line.record, next(rest, None)
    flaw = record and record_flaw(record, chain.key)

    def fault(kind: Kind, what: str, seq: int = seq) -> Fault:
        return Fault(kind, seq, line.number, f"record {seq} {what}")

    if record and not flaw and record["seq"] > seq:
        while after and not chain.takes(after.record):
            after = next(rest, None)
        if after:
            return fault("moved", f"was moved: it is on line {after.number}, after later ones")
        return fault("dropped", f"was dropped: record {record['seq']} stands in its place")
    if record and not flaw and record["seq"] < seq:
        return fault("added", f"was added again, after record {chain.seq}", record["seq"])
    if after and chain.takes(after.record):
        return Fault("added", seq, line.number, f"a line was added before record {seq}")
    if record is None and after is None and not line.ended:
        return fault("torn", "is cut short. A daemon fixes its own log when it starts")
    if record is None:
        return fault("changed", "was changed: its line is not a record")
    if flaw:
        return fault(*flaw)
    if chain.key or not chain.seq:
        return fault("changed", "was changed: it does not link to the record before it")
    # With no signature to go by, the usual cause is an edit whose hash was made anew.
    return fault("changed", f"was changed, or else record {seq}, which no longer links", chain.seq)


def _lines(texts: Iterable[str]) -> Iterator[_Line]:
    for number, text in enumerate(texts, 1):
        if text.strip():
            yield _Line(number, parse_line(text), text.endswith("\n"))


def _read_pin(head: str | None) -> tuple[int | None, str] | None:
    if head is None:
        return None
    match = re.fullmatch(r"(?:([1-9][0-9]{0,17}):)?([0-9a-f]{64})", head.strip().lower())
    if match is None:
        raise InputError(f"{head!r} is not a head: write SEQ:HASH, as an earlier check printed it")
    return int(match[1]) if match[1] else None, match[2]
