"""kestrel log verify, kestrel log export"""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kestrel.cli.common import CHECK_FAILED, HomeOption, JsonOption, print_json
from kestrel.cli.feed import LogOption, warn
from kestrel.domain.errors import InputError
from kestrel.domain.text import counted

if TYPE_CHECKING:
    from kestrel.publiclog.verify import Verification

commands = typer.Typer(help="Verify a public log, or export it as a static site.")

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
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Name the first record that was changed, dropped, added or moved."""
    from kestrel.config.home import Home
    from kestrel.publiclog.verify import verify_log

    result = verify_log(source or Home.find(home).public_log, key, head)
    if as_json:
        print_json({"ok": result.ok, **asdict(result)})
    else:
        print(_report(result, pinned_head=head is not None))
    if not result.ok:
        raise typer.Exit(CHECK_FAILED)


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
    from kestrel.config.home import Home
    from kestrel.web.feed.export import export_site
    from kestrel.web.feed.publishing import open_index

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


def _report(result: "Verification", pinned_head: bool) -> str:
    if fault := result.fault:
        where = f"line {fault.line}" if fault.line else "the end"
        return f"FAILED at {where}: {fault.message}."
    if not result.records:
        return "OK, but the log is empty."
    lines = [
        f"OK: {counted(result.records, 'record')} in an unbroken chain.",
        _SIGNATURES[result.signatures],
    ]
    if pinned_head:
        lines.append("The pinned head is among them.")
    lines.append("To catch a later rewrite or a cut tail, verify next time with")
    if result.key:
        lines.append(f"  --key {result.key}")
    return "\n".join([*lines, f"  --head {result.head}"])
