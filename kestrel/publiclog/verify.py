"""Checks a public log as a stream, and names the first record that is not as it was written."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from cryptography.x509 import Certificate
from pydantic import ValidationError

from kestrel.domain.errors import InputError
from kestrel.domain.times import SECOND, iso, parse_time
from kestrel.publiclog.chain import GENESIS, parse_line, record_hash
from kestrel.publiclog.keys import is_signed_by
from kestrel.publiclog.record import VERSION, HeldNotice
from kestrel.publiclog.source import (
    STAMPS_NAME,
    first_line,
    held_name,
    key_beside,
    open_lines,
    read_key,
)
from kestrel.publiclog.stamps import (
    StampError,
    check_stamp,
    parse_stamp,
    read_roots,
    stamped_message,
)
from kestrel.system.clock import wall_time

Kind = Literal[
    "changed", "dropped", "added", "moved", "torn", "signature", "cut", "rewritten", "stamp", "held"
]
CUT_NOTICE = "The log was cut here: its time stamps go on.\n"
"""The line with which a feed ends a log that has lost its newest records."""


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
    stamped_after: tuple[int, ...] | None = None
    """For records 1, 2, 3 ... as far as stamps reach, the seconds from its `time` to its first
    stamp. None unless a root was pinned."""

    @property
    def ok(self) -> bool:
        return self.fault is None


@dataclass(frozen=True, slots=True)
class _Line:
    number: int
    record: dict[str, Any] | None
    text: str


def verify_log(
    source: str | Path,
    key: str | Path | None = None,
    head: str | None = None,
    stamp_root: str | Path | None = None,
) -> Verification:
    """Check a log file, a folder that holds one, or the address of a feed or an export.

    `key` pins the public key, as hex or as a file; otherwise the one beside the log is used.
    `head` pins a record seen earlier, as SEQ:HASH or HASH. `stamp_root` pins the file with a
    time-stamping authority's root certificate; without it, stamps are not looked at. Raises
    InputError if the log cannot be read; a log that fails the check comes back with a `fault`.
    """
    pin, pinned_key = _read_pin(head), None if key is None else read_key(key)
    roots = [] if stamp_root is None else read_roots(Path(stamp_root))
    found_key = pinned_key or key_beside(source)
    with ExitStack() as opened:
        # The stamps first: in a log that is growing, none of them is then ahead of the records.
        stamp_lines = opened.enter_context(open_lines(source, STAMPS_NAME)) if roots else iter(())
        texts = opened.enter_context(open_lines(source))
        chain, stamps = _Chain(found_key), _Stamps(stamp_lines, roots)
        fault = _first_fault(chain, _lines(texts), pin, stamps)
    if pin and fault and (fault.kind, fault.line) == ("cut", None) and not chain.met_pin:
        fault = _held_or_cut(fault, chain, pin[0], first_line(source, held_name(pin[1])))
    keyless: Literal["unchecked", "unsigned"] = "unchecked" if chain.signed else "unsigned"
    return Verification(
        chain.seq,
        f"{chain.seq}:{chain.hash}" if chain.seq else None,
        chain.key,
        "pinned" if pinned_key else "unpinned" if found_key else keyless,
        fault,
        tuple(stamps.waits) if roots else None,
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
    met_pin: bool = False

    def takes(self, record: dict[str, Any] | None) -> bool:
        if record is None or record["seq"] != self.seq + 1 or record["prev"] != self.hash:
            return False
        return record_flaw(record, self.key) is None


class _Stamps:
    """Checks each stamp when the chain reaches its head."""

    def __init__(self, lines: Iterator[str], roots: Sequence[Certificate]) -> None:
        self.waits: list[int] = []
        self._times: list[int] = []
        self._lines, self._roots = (line for line in lines if line.strip()), roots
        self._advance()

    def reach(self, record: dict[str, Any], line: int) -> Fault | None:
        if self._next is None:
            return None
        self._times.append(parse_time(str(record.get("time"))))
        if self._next.seq > record["seq"]:
            return None
        seq, stamp = record["seq"], self._next
        if stamp.seq < seq:
            return Fault("stamp", stamp.seq, None, f"the stamp of record {stamp.seq} is misplaced")
        time = self._attested()
        if isinstance(time, Fault):
            return time
        if stamp.hash != record["hash"]:
            what = "is not the one that was stamped: it or an earlier one was rewritten"
            return Fault("rewritten", seq, line, f"record {seq} {what}")
        self.waits += [(time - decided) // SECOND for decided in self._times]
        self._times.clear()
        self._advance()
        return None

    def left_over(self, records: int) -> Fault | None:
        if self._garbled:
            seq = len(self.waits) + 1
            return Fault("stamp", seq, None, f"the stamp that covers record {seq} is unreadable")
        if self._next is None:
            return None
        seq = self._next.seq
        if seq <= records:
            return Fault("stamp", seq, None, f"the stamp of record {seq} is misplaced")
        if isinstance(fault := self._attested(), Fault):
            return fault
        message = f"record {records + 1} was dropped: the log ends short of the stamped {seq}"
        return Fault("cut", records + 1, None, message)

    def _attested(self) -> int | Fault:
        stamp = self._next
        assert stamp is not None
        message = stamped_message(stamp.seq, stamp.hash)
        try:
            return check_stamp(stamp.reply, message, self._roots).time
        except StampError as error:
            what = f"is forged, or is not from the pinned authority ({error})"
            return Fault("stamp", stamp.seq, None, f"the stamp of record {stamp.seq} {what}")

    def _advance(self) -> None:
        line = next(self._lines, "")
        self._next = parse_stamp(line) if line else None
        # A last line without its end is still being written.
        self._garbled = self._next is None and (line.endswith("\n") or any(self._lines))


def _first_fault(
    chain: _Chain, lines: Iterator[_Line], pin: tuple[int | None, str] | None, stamps: _Stamps
) -> Fault | None:
    for line in lines:
        record = line.record
        if record is None or not chain.takes(record):
            return _diagnose(chain, line, lines)
        if record.get("v") != VERSION:
            raise InputError(f"record {record['seq']} is not of format {VERSION}: upgrade Kestrel")
        if pin and pin[1] == record["hash"] and pin[0] in (None, record["seq"]):
            pin, chain.met_pin = None, True
        elif pin and pin[0] == record["seq"]:
            message = f"record {pin[0]} is not the pinned one: it or an earlier one was rewritten"
            return Fault("rewritten", record["seq"], line.number, message)
        if fault := stamps.reach(record, line.number):
            return fault
        chain.seq, chain.hash = record["seq"], record["hash"]
        chain.signed |= record["sig"] is not None
    if pin is None:
        return stamps.left_over(chain.seq)
    if pin[0] is None:
        message = f"none of the {chain.seq} records has the pinned hash: it was cut or rewritten"
    else:
        message = f"record {chain.seq + 1} was dropped: the log ends short of the pinned {pin[0]}"
    return Fault("cut", chain.seq + 1, None, message)


def _held_or_cut(cut: Fault, chain: _Chain, pinned: int | None, text: str) -> Fault:
    """A missing pin is `held` while the site says that it follows this very chain, and when."""
    try:
        notice = HeldNotice.model_validate_json(text)
    except ValidationError:
        return cut
    if notice.after != f"{chain.seq}:{chain.hash}" or pinned not in (None, notice.seq):
        return cut
    until = round(notice.until.timestamp() * SECOND)
    if until < wall_time():
        return replace(cut, message=f"{cut.message}, which was due back by {iso(until)}")
    message = f"the site says that the pinned record {notice.seq} is held back until {iso(until)}"
    return replace(cut, kind="held", message=message)


def _diagnose(chain: _Chain, line: _Line, rest: Iterator[_Line]) -> Fault:
    """Say what happened at `line`, where the chain's next record should have been."""
    seq, record, after = chain.seq + 1, line.record, next(rest, None)
    flaw = record and record_flaw(record, chain.key)

    def fault(kind: Kind, what: str, seq: int = seq) -> Fault:
        return Fault(kind, seq, line.number, f"record {seq} {what}")

    if line.text == CUT_NOTICE:
        return fault("cut", "was dropped: the feed has time stamps of later records")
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
    if record is None and after is None and not line.text.endswith("\n"):
        return fault("torn", "is cut short. A daemon fixes its own log when it starts")
    if record is None:
        return fault("changed", "was changed: its line is not a record")
    if flaw:
        return fault(*flaw)
    if not chain.seq:
        return fault("changed", "was changed: it does not link to the start of a log")
    # Both are sound by themselves. The usual cause is an edit whose hash was made anew.
    what = "was rewritten and signed again" if chain.key else "was changed"
    return fault("changed", f"{what}, or else record {seq}, which no longer links", chain.seq)


def _lines(texts: Iterable[str]) -> Iterator[_Line]:
    for number, text in enumerate(texts, 1):
        if text.strip():
            yield _Line(number, parse_line(text), text)


def _read_pin(head: str | None) -> tuple[int | None, str] | None:
    if head is None:
        return None
    match = re.fullmatch(r"(?:([1-9][0-9]{0,17}):)?([0-9a-f]{64})", head.strip().lower())
    if match is None:
        raise InputError(f"{head!r} is not a head: write SEQ:HASH, as an earlier check printed it")
    return int(match[1]) if match[1] else None, match[2]
