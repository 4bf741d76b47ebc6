"""Hears the listed chat and users, and offers them each escalation.

It has a thread and an event loop of its own, and reaches the daemon only as any other process
does, by command files. So nothing that hangs here can hold up trading.
"""

import asyncio
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import httpx
from loguru import logger

from kestrel.config.daemon_settings import TelegramSettings
from kestrel.config.home import Home
from kestrel.daemon.telegram.answers import answer, outcome
from kestrel.domain.command import Command, CommandKind
from kestrel.domain.errors import JournalError
from kestrel.domain.ports import Alerts
from kestrel.domain.text import one_line, shortened
from kestrel.ops.bot_api import BotApi, Message, Party, Press, TelegramError, Update
from kestrel.ops.escalations import escalation_text, read_waiting
from kestrel.system.backoff import backoff

OLD_SECONDS = 60
_FAILURES_BEFORE_FAULT = 3
# Telegram counts to 4,096 in UTF-16, where a character may take two.
_MESSAGE_CHARACTERS = 2000
_REMEMBERED = 1000
_BUTTONS = {"approve": CommandKind.APPROVE, "refuse": CommandKind.REFUSE}
_LATE = "It is too old, or from before this start, and is not carried out now."

Report = Callable[[str, str | None], object]
"""A fault's key and its message, or None where it is over."""


async def run_telegram(
    settings: TelegramSettings, home: Home, alerts: Alerts, pause: float
) -> None:
    token, daemon = settings.required_token(), asyncio.get_running_loop()
    ended, stop = Future[None](), threading.Event()

    def report(key: str, trouble: str | None) -> None:
        tell = partial(alerts.fault, key, trouble) if trouble else partial(alerts.clear, key)
        daemon.call_soon_threadsafe(tell)

    async def serve() -> None:
        async with httpx.AsyncClient(timeout=None) as client:
            bot = Bot(BotApi(client, settings.url, token), settings, home, report, pause)
            running = asyncio.create_task(bot.run())
            while not (stop.is_set() or running.done()):
                await asyncio.wait([running], timeout=pause)
            running.cancel()
            with suppress(asyncio.CancelledError):
                await running

    def work() -> None:
        try:
            ended.set_result(asyncio.run(serve()))
        except Exception as error:
            ended.set_exception(error)

    ended.set_running_or_notify_cancel()
    threading.Thread(target=work, name="telegram", daemon=True).start()
    try:
        await asyncio.wrap_future(ended)
    finally:
        stop.set()


class Bot:
    def __init__(
        self, api: BotApi, settings: TelegramSettings, home: Home, report: Report, pause: float
    ) -> None:
        self._api, self._settings, self._home = api, settings, home
        self._report, self._pause = report, pause
        self._name = ""
        # Buttons carry it, so that those of an earlier run, or made up, do nothing.
        self._nonce = secrets.token_hex(8)
        self._seen = deque[int](maxlen=_REMEMBERED)
        self._strangers: set[tuple[int, int | None]] = set()
        self._sending = asyncio.Lock()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._offer())
            await self._listen(tasks)

    async def _listen(self, tasks: asyncio.TaskGroup) -> None:
        """A press has no date, so its age is bounded by when Telegram last had nothing waiting."""
        offset, caught_up = None, None
        failures, pauses = 0, backoff(self._pause, 30)
        while True:
            try:
                self._name = self._name or await self._api.name()
                updates = await self._api.updates(offset, wait=_is_recent(caught_up))
            except TelegramError as error:
                if (failures := failures + 1) >= _FAILURES_BEFORE_FAULT:
                    self._report("telegram", f"Telegram's commands are not heard: {error}.")
                await asyncio.sleep(next(pauses))
                continue
            failures, pauses, fresh = 0, backoff(self._pause, 30), _is_recent(caught_up)
            self._report("telegram", None)
            for update in updates:
                if update.update_id not in self._seen:
                    self._seen.append(update.update_id)
                    if work := self._work_for(update, fresh):
                        tasks.create_task(work)
            # After a quiet week, Telegram may number the next update lower than the last.
            offset = updates[-1].update_id + 1 if updates else None
            if fresh or not updates:
                caught_up = time.time()
            await asyncio.sleep(self._pause / 4)

    def _work_for(self, update: Update, fresh: bool) -> Coroutine[Any, Any, None] | None:
        message, press = update.message, update.callback_query
        if message and self._hears(message.chat, message.sender):
            return self._obey(message, fresh and time.time() - message.date <= OLD_SECONDS)
        if press and press.message and self._hears(press.message.chat, press.sender):
            return self._pressed(press, press.message, fresh)
        return None

    def _hears(self, chat: Party, sender: Party | None) -> bool:
        who = chat.id, sender.id if sender else None
        if who[0] == self._settings.chat and who[1] in self._settings.users:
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
        if fresh:
            await self._say(await answer(self._home, _source(message.sender), name, words))
        else:
            await self._say(f"{shortened(one_line(message.text), 60)}: {_LATE} Check /status.")

    async def _pressed(self, press: Press, message: Message, fresh: bool) -> None:
        match press.data.split(":"):
            case [name, seq, self._nonce] if fresh and name in _BUTTONS and seq.isdecimal():
                command = Command(_BUTTONS[name], _source(press.sender), seq=int(seq))
            case _:
                await self._try("answerCallbackQuery", callback_query_id=press.id, text=_LATE)
                return
        said, *_ = await asyncio.gather(
            outcome(self._home, command),
            self._try("answerCallbackQuery", callback_query_id=press.id),
        )
        await self._say(said)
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
                if await self._say(escalation_text(escalation), reply_markup=markup):
                    offered.add(seq)
            await asyncio.sleep(self._pause)

    def _waiting(self) -> dict[int, dict[str, Any]]:
        try:
            return {each["seq"]: each for each in read_waiting(self._home)}
        except JournalError:  # The daemon has made a fault of it.
            return {}

    async def _say(self, text: str, **more: object) -> bool:
        """With no `parse_mode` and no preview, so that outside text stays text."""
        plain = {"chat_id": self._settings.chat, "link_preview_options": {"is_disabled": True}}
        async with self._sending:
            for start in range(0, len(text), _MESSAGE_CHARACTERS):
                if not await self._send(plain | more, text[start : start + _MESSAGE_CHARACTERS]):
                    return False
        return True

    async def _send(self, fields: dict[str, object], text: str) -> bool:
        for pause in backoff(self._pause, tries=_FAILURES_BEFORE_FAULT):
            try:
                await self._api.call("sendMessage", text=text, **fields)
            except TelegramError as error:
                trouble = f"A message did not reach Telegram: {error}."
                await asyncio.sleep(pause)
            else:
                self._report("telegram messages", None)
                return True
        self._report("telegram messages", trouble)
        return False

    async def _try(self, method: str, **fields: object) -> None:
        with suppress(TelegramError):
            await self._api.call(method, **fields)


def _is_recent(moment: float | None) -> bool:
    """By the wall clock, which goes on while the machine is suspended."""
    return moment is not None and abs(time.time() - moment) <= OLD_SECONDS


def _source(user: Party) -> str:
    return f"Telegram user {user.id}"
