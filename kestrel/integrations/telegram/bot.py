"""Hears the listed chat and users, answers their commands, and offers them each escalation."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx
from loguru import logger

from kestrel.commands.executor import CommandExecutor
from kestrel.config.home import Home
from kestrel.config.settings import TelegramSettings
from kestrel.domain.command import Command, CommandKind, CommandState
from kestrel.domain.errors import InputError, JournalError, KestrelError
from kestrel.domain.fields import read_price, read_share, read_symbol
from kestrel.domain.ports import Alerts
from kestrel.domain.text import one_line, shortened, without_links
from kestrel.integrations.telegram.api import BotApi, Message, Party, Press, TelegramError, Update
from kestrel.reports.status import Status, read_status
from kestrel.reports.views import Escalation
from kestrel.system.alerts import Failures
from kestrel.system.clock import backoff

OLD_SECONDS = 60
# Telegram counts to 4,096 in UTF-16, where a character may take two.
_MESSAGE_CHARACTERS = 2000
_REMEMBERED = 1000
_BUTTONS = {"approve": CommandKind.APPROVE, "refuse": CommandKind.REFUSE}
_QUESTIONS = {
    CommandKind.FLATTEN: "Halt entries, and close every position at market?",
    CommandKind.RESUME: "Lift your halt, and allow entries again?",
}
"""Telegram sends a /command at one tap on it in any message, so these take a button too."""
_LATE = "It is too old, or from before this start, and is not carried out now."
HELP = """/status: health, equity and today's setups
/positions: each with its mark and PnL
/halt [REASON]: stop all entries
/resume: lift your own halt, after a button
/flatten: halt, and close every position at market, after a button
/close SYMBOL [SHARE]: close one at market, or a share of it such as 50%
/tighten SYMBOL PRICE: tighten a stop-loss; PRICE may be break-even"""


@dataclass
class Bot:
    settings: TelegramSettings
    home: Home
    runner: CommandExecutor
    alerts: Alerts
    escalations: Callable[[], Sequence[Escalation]]
    pause: float

    def __post_init__(self) -> None:
        self._name = ""
        # Buttons carry it, so that those of an earlier run, or made up, do nothing.
        self._nonce = secrets.token_hex(8)
        self._seen = deque[int](maxlen=_REMEMBERED)
        self._strangers: set[tuple[int, int | None]] = set()
        self._sending = asyncio.Lock()
        self._asked: dict[str, float] = {}
        """When each button that confirms a command was offered, until it is pressed."""

    async def run(self) -> None:
        token, client = self.settings.required_token(), partial(httpx.AsyncClient, timeout=None)
        async with await asyncio.to_thread(client) as http, asyncio.TaskGroup() as tasks:
            self._api = BotApi(http, self.settings.url, token)
            tasks.create_task(self._offer())
            await self._listen(tasks)

    async def _listen(self, tasks: asyncio.TaskGroup) -> None:
        """A press has no date, so its age is bounded by when Telegram last had nothing waiting."""
        offset, caught_up = None, None
        failures, pauses = Failures(self.alerts, "telegram"), backoff(self.pause, 30)
        while True:
            try:
                self._name = self._name or await self._api.name()
                updates = await self._api.updates(offset, wait=_is_recent(caught_up))
            except TelegramError as error:
                failures.add(f"Telegram's commands are not heard: {error}.")
                await asyncio.sleep(next(pauses))
                continue
            pauses, fresh = backoff(self.pause, 30), _is_recent(caught_up)
            failures.clear()
            for update in updates:
                if update.update_id not in self._seen:
                    self._seen.append(update.update_id)
                    if work := self._work_for(update, fresh):
                        tasks.create_task(work)
            # After a quiet week, Telegram may number the next update lower than the last.
            offset = updates[-1].update_id + 1 if updates else None
            if fresh or not updates:
                caught_up = time.time()
            await asyncio.sleep(self.pause / 4)

    def _work_for(self, update: Update, fresh: bool) -> Coroutine[Any, Any, None] | None:
        message, press = update.message, update.callback_query
        if message and self._hears(message.chat, message.sender):
            return self._obey(message, fresh and time.time() - message.date <= OLD_SECONDS)
        if press and press.message and self._hears(press.message.chat, press.sender):
            return self._pressed(press, press.message, fresh)
        return None

    def _hears(self, chat: Party, sender: Party | None) -> bool:
        who = chat.id, sender.id if sender else None
        if who[0] == self.settings.chat and who[1] in self.settings.users:
            return True
        if who not in self._strangers and len(self._strangers) < _REMEMBERED:
            self._strangers.add(who)
            logger.warning("Telegram: chat {} and user {} are not listed, and are not heard.", *who)
        return False

    async def _obey(self, message: Message, fresh: bool) -> None:
        if not message.text.startswith("/") or message.forward_origin or not message.sender:
            return
        first, *words = message.text.split()
        name, _, addressee = first[1:].lower().partition("@")
        if addressee not in ("", self._name):
            return
        if not fresh:
            late = f"{shortened(one_line(message.text), 60)}: {_LATE}"
            await self._say(late, **message.topic)
        elif name in _QUESTIONS and not words:
            data = f"{name}:{secrets.token_hex(8)}"
            self._asked[data] = time.time()
            markup = {"inline_keyboard": [[{"text": name.title(), "callback_data": data}]]}
            await self._say(_QUESTIONS[CommandKind(name)], reply_markup=markup, **message.topic)
        else:
            await self._say(
                await self._answer(_source(message.sender), name, words), **message.topic
            )

    async def _pressed(self, press: Press, message: Message, fresh: bool) -> None:
        match press.data.split(":"):
            case [name, seq, self._nonce] if fresh and name in _BUTTONS and seq.isdecimal():
                command = Command(_BUTTONS[name], _source(press.sender), seq=int(seq))
            case [name, _] if fresh and time.time() - self._asked.pop(press.data, 0) <= OLD_SECONDS:
                command = Command(CommandKind(name), _source(press.sender))
            case _:
                await self._try("answerCallbackQuery", callback_query_id=press.id, text=_LATE)
                return
        said, *_ = await asyncio.gather(
            self._outcome(command),
            self._try("answerCallbackQuery", callback_query_id=press.id),
        )
        await self._say(said, **message.topic)
        # One that was turned away for now, as at a start, can be pressed again.
        if command.seq not in self._waiting():
            where = {"chat_id": message.chat.id, "message_id": message.message_id}
            await self._try("editMessageReplyMarkup", **where)

    async def _offer(self) -> None:
        offered: set[int] = set()
        while True:
            for seq, escalation in self._waiting().items():
                if seq in offered:
                    continue
                buttons = [
                    {"text": name.title(), "callback_data": f"{name}:{seq}:{self._nonce}"}
                    for name in _BUTTONS
                ]
                markup = {"inline_keyboard": [buttons]}
                if await self._say(escalation.text, reply_markup=markup):
                    offered.add(seq)
            await asyncio.sleep(self.pause)

    def _waiting(self) -> dict[int, Escalation]:
        try:
            return {each.seq: each for each in self.escalations()}
        except JournalError:  # The daemon has made a fault of it.
            return {}

    async def _answer(self, source: str, name: str, words: list[str]) -> str:
        try:
            match name, words:
                case "status" | "positions", []:
                    status = await asyncio.to_thread(read_status, self.home, 0)
                    held = "\n\n".join(each.text for each in status.positions)
                    return _status(status) if name == "status" else held or "No position is open."
                case "halt", _:
                    command = Command(CommandKind.HALT, source, reason=" ".join(words))
                case "close", [symbol, share] if (part := read_share(share)) < 1:
                    command = Command(CommandKind.REDUCE, source, read_symbol(symbol), part)
                case "close", [symbol] | [symbol, _]:
                    command = Command(CommandKind.CLOSE, source, read_symbol(symbol))
                case "tighten", [symbol, price]:
                    asked = read_symbol(symbol), read_price(price)
                    command = Command(CommandKind.TIGHTEN, source, *asked)
                case "help" | "start", _:
                    return HELP
                case _:
                    raise InputError("that is no command. The help command lists them.")
        except (KestrelError, OSError) as error:
            return f"Not done: {error}"
        return await self._outcome(command)

    async def _outcome(self, command: Command) -> str:
        try:
            command = await self.runner.give(command)
        except InputError as error:
            return f"Not done: {error}"
        openings = {CommandState.DONE: "Done", CommandState.UNFINISHED: "Not confirmed"}
        return f"{openings.get(command.state, 'Not done')}: {command.answer}"

    async def _say(self, text: str, **more: object) -> bool:
        """Send a message with no `parse_mode` and no preview, so that outside text stays text."""
        plain = {"chat_id": self.settings.chat, "link_preview_options": {"is_disabled": True}}
        text = text if text is HELP else without_links(text)
        async with self._sending:
            for start in range(0, len(text), _MESSAGE_CHARACTERS):
                if not await self._send(plain | more, text[start : start + _MESSAGE_CHARACTERS]):
                    return False
        return True

    async def _send(self, fields: dict[str, object], text: str) -> bool:
        for pause in backoff(self.pause, tries=3):
            try:
                await self._api.call("sendMessage", text=text, **fields)
            except TelegramError as error:
                trouble = f"A message did not reach Telegram: {error}."
                await asyncio.sleep(pause)
            else:
                self.alerts.clear("telegram messages")
                return True
        self.alerts.fault("telegram messages", trouble)
        return False

    async def _try(self, method: str, **fields: object) -> None:
        with suppress(TelegramError):
            await self._api.call(method, **fields)


def _is_recent(moment: float | None) -> bool:
    """Whether the message is recent by the wall clock, which runs on during a suspend."""
    return moment is not None and abs(time.time() - moment) <= OLD_SECONDS


def _source(user: Party) -> str:
    return f"Telegram user {user.id}"


def _status(status: Status) -> str:
    lines = (one_line(f"{label}: {text}" if label else text) for label, text in status.summary())
    counts = f"Positions: {len(status.positions)}. Waiting for approval: {len(status.waiting)}."
    return "\n".join((*lines, counts))
