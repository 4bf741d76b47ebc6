"""What each Telegram command does, and its answer in plain text."""

from collections.abc import Iterator
from typing import Any

from kestrel.config.home import Home
from kestrel.domain.command import Command, CommandKind, CommandState
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.fields import read_price, symbol_name
from kestrel.domain.text import one_line
from kestrel.ops.commands import give_command
from kestrel.ops.funnel import funnel_text
from kestrel.ops.status import read_status

HELP = """/status: health, equity and today's setups
/positions: each with its mark and PnL
/halt [REASON]: stop all entries
/resume: lift your own halt
/flatten: halt, and close every position at market
/close SYMBOL: close one at market
/tighten SYMBOL PRICE: tighten a stop-loss; PRICE may be break-even"""


async def answer(home: Home, source: str, name: str, words: list[str]) -> str:
    try:
        match name, words:
            case "status", []:
                return "\n".join(map(one_line, _status(read_status(home, 0))))
            case "positions", []:
                positions = read_status(home, 0)["positions"]
                return "\n\n".join(map(_position, positions)) or "No position is open."
            case "halt", _:
                command = Command(CommandKind.HALT, source, reason=" ".join(words))
            case "resume" | "flatten", []:
                command = Command(CommandKind(name), source)
            case "close", [symbol]:
                command = Command(CommandKind.CLOSE, source, symbol_name(symbol))
            case "tighten", [symbol, price]:
                asked = symbol_name(symbol), read_price(price)
                command = Command(CommandKind.TIGHTEN, source, *asked)
            case "help" | "start", _:
                return HELP
            case _:
                raise InputError(f"that is none of these commands.\n{HELP}")
    except (KestrelError, OSError, ValueError) as error:
        return f"Not done: {error}"
    return await outcome(home, command)


async def outcome(home: Home, command: Command) -> str:
    try:
        command = await give_command(home, command)
    except InputError as error:
        return f"Not done: {error}"
    except (KestrelError, OSError) as error:
        return f"Not confirmed: {error}"
    openings = {CommandState.DONE: "Done", CommandState.UNFINISHED: "Not confirmed"}
    return f"{openings.get(command.state, 'Not done')}: {command.answer}"


def _status(status: dict[str, Any]) -> Iterator[str]:
    yield "Health: {health} ({mode})".format(**status)
    if status["halted"]:
        yield f"Halted: {status['halted']}"
    if status["equity"]:
        yield "Equity: {equity} USDT, {drawdown_pct:.2f}% under its peak".format(**status)
    yield f"Last cycle: {status['last_cycle'] or 'none yet'}"
    yield f"Today: {funnel_text(status['funnel'])}"
    yield f"Positions: {len(status['positions'])}. Waiting for approval: {len(status['waiting'])}."
    yield from (f"Fault: {fault}" for fault in status["faults"].values())


def _position(position: dict[str, Any]) -> str:
    worth = "mark {mark}, PnL {pnl} USDT, {r} R" if position["mark"] else "no mark price yet"
    held = "{symbol} {side} ({state}): {quantity} at {entry}"
    return f"{held}\n{worth}\nstop-loss {{stop}}, take-profit {{target}}".format(**position)
