"""Check the rule files, try them, and see what an edit would change."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kestrel.checks.rules_check import check_rules, strategies_of
from kestrel.checks.rules_diff import diff_rules
from kestrel.checks.rules_try import read_cases, sentence_case, try_case
from kestrel.cli.common import (
    BAD_INPUT,
    ContextOption,
    FromOption,
    HomeOption,
    JsonOption,
    SinceOption,
    TimeframeOption,
    UntilOption,
    print_json,
    say,
)
from kestrel.cli.rules_display import show_case, show_diff, show_firings, show_sentence
from kestrel.config.home import DEFAULTS, Home
from kestrel.config.reader.mistakes import MistakesError
from kestrel.config.reader.text import plain_text
from kestrel.config.rule_files import load_rule_book
from kestrel.domain.errors import InputError
from kestrel.domain.text import counted
from kestrel.domain.times import parse_span, parse_time

commands = typer.Typer()

_SENTENCE = "With a sentence"


@commands.command("check")
def check(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Rule files other than the home's.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report every mistake in the rule files and the settings."""
    # A whole home may be given in place of its rules.
    own = _home(folder if folder and not home and _is_home(folder) else home)
    rules = _rules_folder(folder, own)
    checked = check_rules(rules, own)
    if as_json:
        mistakes, warnings = (
            [
                {"file": m.place.source, "line": m.place.line or None, "message": m.message}
                for m in found
            ]
            for found in (checked.mistakes, checked.warnings)
        )
        read = {"rules": rules, "settings": own.settings_file}
        rules_hash = checked.book and checked.book.hash
        said = {"mistakes": mistakes, "warnings": warnings}
        print_json({"ok": not mistakes, **read, "rules_hash": rules_hash, **said})
        raise typer.Exit(BAD_INPUT if mistakes else 0)
    if checked.mistakes or checked.book is None:
        count = counted(len(checked.mistakes), "mistake")
        raise InputError(f"{MistakesError(checked.mistakes, checked.warnings)}\n{count}.")
    print(f"rules       {_shown(rules, own)}")
    print(f"settings    {_shown(own.settings_file, own)}")
    print(f"rules_hash  {checked.book.hash}")
    print(f"strategies  {strategies_of(checked.book, checked.live)}")
    for warning in checked.warnings:
        print(f"warning     {warning}")
    print("No mistakes.")


@commands.command("try")
def try_(
    sentence: Annotated[
        str | None, typer.Argument(metavar="[SENTENCE]", help="The reason of a PROCEED.")
    ] = None,
    cases: Annotated[
        Path | None, typer.Option(metavar="FILE", help="One JSON case a line; - for the input.")
    ] = None,
    rules: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Rule files other than the home's.")
    ] = None,
    side: Annotated[str, typer.Option(help="long or short.", rich_help_panel=_SENTENCE)] = "long",
    score: Annotated[int, typer.Option(help="The setup's score.", rich_help_panel=_SENTENCE)] = 100,
    consecutive_veto: Annotated[
        int, typer.Option(help="Refusals in a row so far.", rich_help_panel=_SENTENCE)
    ] = 0,
    losing_streak: Annotated[
        int, typer.Option(help="Losing trades in a row so far.", rich_help_panel=_SENTENCE)
    ] = 0,
    home: HomeOption = None,
    as_json: JsonOption = False,
    playbook: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show how often and where it fires.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Candles for --playbook.")
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    timeframe: TimeframeOption = None,
    context: ContextOption = None,
) -> None:
    """Show a sentence's risk words, judge a file of cases, or see where a playbook fires."""
    if (playbook is None) != (data is None):
        raise InputError("--playbook NAME and --data DIR go together: give both")
    if [sentence, cases, playbook].count(None) != 2:
        raise InputError(
            'Give either a sentence, as in "Funding adds risk.", or --cases FILE, '
            "or --playbook NAME"
        )
    book = load_rule_book(_rules_folder(rules, _home(home)))
    if sentence is not None:
        sentence = _as_typed(sentence)
        case = sentence_case(sentence, side, score, consecutive_veto, losing_streak)
        show_sentence(book, sentence, try_case(book, case), as_json)
    elif cases is not None:
        for number, case in enumerate(read_cases(*_cases_text(cases)), 1):
            show_case(number, try_case(book, case), as_json)
    elif playbook is not None and data is not None:
        from kestrel.backtest.playbook_trial import find_firings, with_only
        from kestrel.backtest.replay import period_of, read_recording

        book, period = with_only(book, playbook), period_of(since, until)
        span = None if timeframe is None else parse_span(timeframe)
        recording, flaws = read_recording(data, span, context)
        for flaw in flaws:
            say(flaw)
        show_firings(find_firings(book, playbook, recording, period), as_json)


@commands.command("diff")
def diff(
    folder: Annotated[Path, typer.Argument(metavar="NEW_RULES_DIR", help="The edited files.")],
    since: FromOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the stored decisions that edited rules would change. No model is called."""
    own = _home(home)
    book = load_rule_book(_rules_folder(folder, own))
    show_diff(diff_rules(own, book, parse_time(since) if since else 0), book, as_json)


def _home(given: Path | None) -> Home:
    """Find the home, and refuse a missing one, where the packaged rules would be checked."""
    home = Home.find(given)
    if not home.root.is_dir():
        raise InputError(f"{home.root}: there is no such home: check --home and KESTREL_HOME")
    return home


def _rules_folder(given: Path | None, home: Home) -> Path:
    if given is None:
        return home.rules
    return given / "rules" if _is_home(given) else given


def _is_home(folder: Path) -> bool:
    """Whether the folder is a home. One with rule files of its own is not, even with a rules/."""
    return (folder / "rules").is_dir() and not (folder / "threshold.yaml").exists()


def _as_typed(argument: str) -> str:
    """Decode an argument as UTF-8. Under an ASCII locale, Chinese arrives as raw bytes."""
    try:
        return argument.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise InputError("The sentence is not UTF-8: set the terminal to UTF-8") from None


def _shown(path: Path, home: Home) -> str:
    packaged = path in (DEFAULTS / "rules", DEFAULTS / "config/kestrel.yaml")
    if packaged and home.root.resolve() != DEFAULTS.resolve():
        return f"{path} (the packaged default, as {home.root.resolve()} has none)"
    return str(path)


def _cases_text(path: Path) -> tuple[str, str]:
    if str(path) == "-":
        return plain_text(sys.stdin.buffer.read(), "standard input"), "standard input"
    return plain_text(path.read_bytes(), str(path)), str(path)
