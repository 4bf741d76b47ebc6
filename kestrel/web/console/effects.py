"""What a command will do, in the words that the operator confirms. Bad input is an InputError."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from kestrel.commands.context import operators_note, preview_note
from kestrel.commands.give import give_command
from kestrel.config.home import Home
from kestrel.config.settings import load_blocks
from kestrel.domain.command import Command, CommandKind, CommandState
from kestrel.domain.context import Note, notes_for
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.fields import read_price, read_symbol, whole_number
from kestrel.domain.fills import Costs
from kestrel.domain.text import amount, shortened
from kestrel.domain.times import iso
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.journal.database import read_journal
from kestrel.journal.live_trades import read_live_trades
from kestrel.journal.notes import JournalNotes
from kestrel.journal.queries import decisions_of, engine_state, exits_at_entry
from kestrel.reports.daemon_status import exchange_time, running_status
from kestrel.reports.status import book_in_force
from kestrel.rules.exits import OnAlarm, on_alarm_held, stop_on_tick
from kestrel.system.clock import wall_time

SOURCE = "console"

_LONGEST_REASON = 200
_WORDING = {
    CommandKind.HALT: (
        "Halt entries?",
        "No position is opened until you resume. Open ones keep their stop-loss and take-profit.",
    ),
    CommandKind.RESUME: (
        "Resume entries?",
        "This lifts your own halt. One that a limit or a fault has set stays.",
    ),
    CommandKind.FLATTEN: (
        "Flatten the account?",
        "This halts entries, and closes all of Kestrel's positions at market.",
    ),
    CommandKind.CLOSE: ("Close {symbol}?", "The whole position is closed at market."),
    CommandKind.REDUCE: (
        "Close {value} of {symbol}?",
        "That much is closed at market. The rest keeps its stop-loss and take-profit.",
    ),
    CommandKind.TIGHTEN: (
        "Tighten the stop-loss of {symbol} to {value}?",
        "It cannot be loosened again.",
    ),
    CommandKind.APPROVE: (
        "Approve No. {seq}?",
        "It goes on at the present price, through every rule and limit. If one blocks it, it "
        "cannot be approved again. The public log will say that you approved it.",
    ),
    CommandKind.REFUSE: ("Refuse No. {seq}?", "It cannot be approved afterwards."),
    CommandKind.DROP_NOTE: (
        "Drop this note?",
        "{value} It leaves the briefs, and escalates nothing more. What it has done stays done.",
    ),
}
_WITH_NO_DAEMON = {
    CommandKind.FLATTEN: "kestrel halt --flatten",
    CommandKind.CLOSE: "kestrel close {symbol}",
    CommandKind.REDUCE: "kestrel close {symbol} --share {value}",
    CommandKind.TIGHTEN: "kestrel stop {symbol} {value}",
}
_ALARMS = {
    OnAlarm.ALERT: "you are alerted, and it stays open",
    OnAlarm.TIGHTEN: "its stop-loss moves halfway to the price",
    OnAlarm.CLOSE: "the daemon closes it at market",
}


@dataclass(frozen=True, slots=True)
class Proposal:
    kind: str
    question: str
    effects: list[str]
    carry_out: Callable[[], tuple[CommandState, str]]
    symbol: str = ""
    seq: int = 0


def propose(home: Home, form: Mapping[str, str]) -> Proposal:
    """The command that a form asks for. Nothing is done yet."""
    if form.get("kind") == "note":
        return _note(home, form)
    kind = next((kind for kind in _WORDING if kind == form.get("kind")), None)
    if kind is None:
        raise InputError(f"The console has no command {shortened(form.get('kind', ''), 40)!r}.")
    command, value = _command(home, kind, form)
    command.check()
    _require_a_chance(home, command)
    texts = *_WORDING[kind], _WITH_NO_DAEMON.get(kind, "")
    question, effect, by_hand = (
        text.format(symbol=command.symbol, seq=command.seq, value=value) for text in texts
    )
    effects = [effect]
    if form.get("price") == "break-even":
        effects.append("That is break-even: the entry, with both fees and the exit's slippage.")
    if by_hand and not _is_answering(home):
        effects = [
            "No daemon is answering, and the console holds no exchange key, so this may do "
            f"nothing to a position. On the machine itself, `{by_hand}` needs no daemon."
        ]
    give = partial(_give, home, command, by_hand)
    return Proposal(kind, question, effects, give, command.symbol, command.seq)


def entries_blocked(home: Home) -> str | None:
    """The loss limit that keeps every entry out just now, in a sentence."""
    with read_journal(home.journal) as database:
        book = book_in_force(home, database, running_status(home), {})
        lost = engine_state(database).performance.daily_loss_pct
    if book is None or lost < float(book.limits.max_daily_loss_pct):
        return None
    return (
        f"The day's loss has reached `max_daily_loss_pct` of {book.limits.max_daily_loss_pct}, "
        "so nothing is entered until 00:00 UTC."
    )


def _command(home: Home, kind: CommandKind, form: Mapping[str, str]) -> tuple[Command, str]:
    """The command, and its price, share or note as the operator reads it."""
    match kind:
        case CommandKind.CLOSE:
            return Command(kind, SOURCE, read_symbol(form.get("symbol", ""))), ""
        case CommandKind.REDUCE:
            symbol, pct = read_symbol(form.get("symbol", "")), form.get("percent", "")
            share = Decimal(whole_number("The percentage", pct)) / 100
            return Command(kind, SOURCE, symbol, share), f"{share:.0%}"
        case CommandKind.TIGHTEN:
            symbol = read_symbol(form.get("symbol", ""))
            price = read_price(form.get("price", "").strip()) or _break_even(home, symbol)
            return Command(kind, SOURCE, symbol, price), f"{price:f}"
        case CommandKind.APPROVE | CommandKind.REFUSE:
            seq = whole_number("A decision's number", form.get("seq", ""))
            return Command(kind, SOURCE, seq=seq), ""
        case CommandKind.DROP_NOTE:
            number = whole_number("A note's number", form.get("seq", ""))
            with read_journal(home.journal) as database:
                note = JournalNotes(database).unexpired(exchange_time(home)).get(number)
            if note is None:
                raise InputError("That note is no longer in force.")
            return Command(kind, SOURCE, seq=number), f"“{note.text}”"
    reason = form.get("reason", "").strip() or "halted from the console"
    if len(reason) > _LONGEST_REASON:
        raise InputError(f"A reason may have {_LONGEST_REASON} characters at most.")
    return Command(kind, SOURCE, reason="" if kind is CommandKind.RESUME else reason), ""


def _break_even(home: Home, symbol: str) -> Decimal:
    """The price is worked out here, so that the one which is confirmed is the one sent."""
    with read_journal(home.journal) as database:
        trades = (live.trade for live in read_live_trades(database))
        trade = next((t for t in trades if t.plan.symbol == symbol and t.entry_price), None)
        if trade is None:
            raise InputError(f"No position is open in {symbol}.")
        terms = [each.instrument for _, each in decisions_of(database, [trade.decision_id])]
    costs = Costs.of(load_blocks(home, {"paper"}).paper)
    price = costs.break_even(trade.plan.side, float(trade.entry_price))
    if terms and terms[0]:
        return stop_on_tick(trade, price, terms[0])
    return Decimal(amount(Decimal(price)))


def _require_a_chance(home: Home, command: Command) -> None:
    """Refuse an approval that is sure to be blocked, as an escalation takes only one answer."""
    if command.kind is CommandKind.APPROVE:
        halted = HaltSwitch(home.halt_file).reason()
        if why := f"Entries are halted: {halted}." if halted else entries_blocked(home):
            raise InputError(f"{why} No. {command.seq} was not approved, and goes on waiting.")


def _is_answering(home: Home) -> bool:
    status = running_status(home)
    return status is not None and status.health(wall_time()) != "hung"


def _give(home: Home, command: Command, by_hand: str) -> tuple[CommandState, str]:
    _require_a_chance(home, command)
    try:
        command = asyncio.run(give_command(home, command))
    except KestrelError as error:
        # A close that this process cannot send is left for the daemon, and so is not refused.
        refused = isinstance(error, InputError) and not command.kind.closes
        state = CommandState.REFUSED if refused else CommandState.UNFINISHED
        command = command.answered(state, str(error))
    stuck = command.state is not CommandState.DONE and not _is_answering(home)
    if stuck and by_hand not in command.answer:
        return command.state, f"{command.answer} On the machine itself, run `{by_hand}`."
    return command.state, command.answer


def _note(home: Home, form: Mapping[str, str]) -> Proposal:
    symbol, expires = form.get("symbol", "").strip(), form.get("expires", "").strip() or "24h"
    text, kind = form.get("text", ""), form.get("about")
    note = operators_note(home, text, symbol or None, "operator", expires, kind)
    shown, warnings = preview_note(home, note)
    effects = [*_alarms(home, note), f"“{note.text}”", f"It holds until {iso(note.expires)}."]
    effects.append(f"The model will see: {shown}")
    if note.alarming:
        effects.append(f"A PROCEED on {note.symbol or 'any coin'} is then escalated, not traded.")
    elif note.kind != "news":
        effects.append(f"It escalates nothing: for that, name the coin of the {note.kind}.")
    question = f"Add this note on {note.symbol or 'the market'}?"
    return Proposal("note", question, effects + warnings, partial(_add, home, note))


def _alarms(home: Home, note: Note) -> Iterator[str]:
    """What `on_alarm` does to each position that the note is an alarm on."""
    with read_journal(home.journal) as database:
        book = book_in_force(home, database, running_status(home), {})
        for live in read_live_trades(database):
            symbol = live.trade.plan.symbol
            if book and note.alarming and notes_for([note], symbol, note.received):
                at_entry = exits_at_entry(database, live.trade.decision_id)
                does = on_alarm_held(
                    at_entry, book.exits, live.setup.playbook if live.setup else None
                )
                yield f"It is an alarm on {symbol}. With `on_alarm: {does}`, {_ALARMS[does]}."


def _add(home: Home, note: Note) -> tuple[CommandState, str]:
    alarms = list(_alarms(home, note))
    added = asyncio.run(give_command(home, Command(CommandKind.NOTE, SOURCE, note=note)))
    state, answer = added.state, added.answer
    return state, " ".join([answer, *alarms]) if state is CommandState.DONE else answer
