"""Verify a public log, or export it as a static site."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kestrel.cli.common import CHECK_FAILED, HomeOption, JsonOption, LogOption, print_json, warn
from kestrel.config.home import Home
from kestrel.domain.errors import InputError
from kestrel.domain.text import counted
from kestrel.domain.times import DAY, HOUR, MINUTE, SECOND
from kestrel.publiclog.source import STAMPS_NAME, first_line
from kestrel.publiclog.stamps import LATE, roots_file
from kestrel.publiclog.verify import Verification, verify_log

commands = typer.Typer()

_MOST_LISTED = 10
_HELD_BACK = 3
_SIGNATURES = {
    "pinned": "Every record is signed by the pinned key.",
    "unpinned": "Every record is signed by the key that came with the log.",
    "unchecked": "Signatures were NOT checked: there is no decisions.pub beside it. Give --key.",
    "unsigned": "A backtest's log is not signed, so anyone could have written it.",
}


@commands.command()
def verify(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="PATH_OR_URL",
            help="A log file, or the address of a feed. Default: the home's own log.",
        ),
    ] = None,
    key: Annotated[
        str | None, typer.Option(metavar="HEX_OR_FILE", help="The public key that you trust.")
    ] = None,
    head: Annotated[
        str | None,
        typer.Option(metavar="SEQ:HASH", help="A record that you saw earlier: it must be there."),
    ] = None,
    stamp_root: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The root certificate of the time stamps' authority."),
    ] = None,
    each: Annotated[
        bool, typer.Option("--each", help="List how soon each record was stamped.")
    ] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Name the first record that was changed, dropped, added or moved."""
    own = Home.find(home).public_log
    if not source and not stamp_root and roots_file(own).exists():
        stamp_root = roots_file(own)
    if each and not stamp_root:
        raise InputError("--each lists time stamps: give --stamp-root too")
    result = verify_log(source or own, key, head, stamp_root)
    if as_json:
        print_json({"ok": result.ok, **asdict(result)})
    else:
        stamps = _stamp_report(result, each)
        if result.ok and not stamp_root and first_line(source or own, STAMPS_NAME):
            stamps = ["Its time stamps were NOT checked: give --stamp-root."]
        print(_report(result, head is not None, stamps))
    if result.fault:
        raise typer.Exit(_HELD_BACK if result.fault.kind == "held" else CHECK_FAILED)


@commands.command()
def export(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="An empty folder, or an earlier export.")
    ],
    log: LogOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the feed as a static site, behind the same feed.delay."""
    from kestrel.web.feed.app import open_index
    from kestrel.web.feed.export import export_site

    own = Home.find(home)
    if log is None and not own.public_log.exists():
        raise InputError(f"there is no {own.public_log}: give the daemon's --home, or a --log")
    with closing(open_index(own, warn, log)) as index:
        records, waiting = export_site(index, folder), index.holds_back
    if as_json:
        print_json({"records": records, "folder": folder, "held_back": waiting})
        return
    print(f"Exported {counted(records, 'record')}. Open {folder / 'index.html'}")
    if waiting:
        print("Later records are held back by feed.delay.")


def _report(result: Verification, pinned_head: bool, stamps: list[str]) -> str:
    if (fault := result.fault) and fault.kind == "held":
        return (
            f"HELD BACK: {counted(result.records, 'record')} in an unbroken chain, and "
            f"{fault.message}.\nThat is its word, not proof: verify with this --head again then."
        )
    if fault:
        elsewhere = "a time stamp" if fault.kind == "stamp" else "the end"
        where = f"line {fault.line}" if fault.line else elsewhere
        return f"FAILED at {where}: {fault.message}."
    if not result.records:
        return "OK, but the log is empty."
    lines = [
        f"OK: {counted(result.records, 'record')} in an unbroken chain.",
        _SIGNATURES[result.signatures],
    ]
    if pinned_head:
        lines.append("The pinned head is among them.")
    lines += stamps
    lines.append("To catch a later rewrite or a cut tail, verify next time with")
    if result.key:
        lines.append(f"  --key {result.key}")
    return "\n".join([*lines, f"  --head {result.head}"])


def _stamp_report(result: Verification, each: bool) -> list[str]:
    waits = result.stamped_after
    if not waits:
        return [] if waits is None else ["NO record has a time stamp."]
    late = [seq for seq, wait in enumerate(waits, 1) if wait * SECOND > LATE]
    usual = sorted(waits)[len(waits) // 2]
    lines = [
        f"The pinned authority stamped {counted(len(waits), 'record')}: "
        f"the median {_wait(usual)}, the slowest {_wait(max(waits))}."
    ]
    if late:
        lines.append(
            f"LATE, and so perhaps written with hindsight: {counted(len(late), 'record')}."
        )
    listed = range(1, len(waits) + 1) if each else late[:_MOST_LISTED]
    lines += [f"  record {seq}: {_wait(waits[seq - 1])}" for seq in listed]
    if len(listed) < len(late):
        lines.append("  ... --each lists them all.")
    if len(waits) < result.records:
        lines.append(f"NOT stamped, or not yet in public: from record {len(waits) + 1} on.")
    return lines


def _wait(seconds: int) -> str:
    left, parts = abs(seconds) * SECOND, []
    for unit, size in (("d", DAY), ("h", HOUR), ("min", MINUTE), ("s", SECOND)):
        count, left = divmod(left, size)
        parts += [f"{count} {unit}"] if count else []
    return f"{' '.join(parts[:2]) or '0 s'} {'before' if seconds < 0 else 'after'} its time"
