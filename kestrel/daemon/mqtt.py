"""MQTT: public records, a status and setups go out. Notes, facts and signals come in, and no more.

Trading only ever appends to a bounded queue here, so no broker can hold it up.
"""

import asyncio
import hashlib
import json
import re
import socket
import time
from collections import deque
from contextlib import suppress

import aiomqtt
from loguru import logger

from kestrel.config.home import Home
from kestrel.config.publishing import load_publishing_settings
from kestrel.config.settings import Settings
from kestrel.daemon.fact_queue import FactQueue
from kestrel.daemon.mqtt_messages import read_fact, read_note
from kestrel.daemon.note_queue import NoteQueue
from kestrel.daemon.signals import Receive, SignalQueue
from kestrel.domain.context import Note
from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError, JournalError
from kestrel.domain.ports import Alerts, Clock
from kestrel.domain.times import iso, parse_time
from kestrel.journal import queries
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database
from kestrel.journal.journal import JournalListener
from kestrel.journal.notes import JournalNotes
from kestrel.journal.public_log import holding_hours
from kestrel.journal.tables import PropertyRow
from kestrel.publiclog.delay import effective_delay, is_due
from kestrel.publiclog.settings import FeedSettings
from kestrel.system.backoff import backoff
from kestrel.system.files import file_state
from kestrel.wiring.mqtt import MqttBroker

_CURSOR = "mqtt_seq"
_QUEUED = 1000
_LONGEST_PAUSE = 30
_BETWEEN_WRITES = 0.01
_BACKLOG_SECONDS = 5
"""How long a broker is given to send all that it had kept."""


class MqttLink(JournalListener):
    def __init__(
        self, settings: Settings, home: Home, database: Database, alerts: Alerts, receive: Receive
    ) -> None:
        self._settings, self._database, self._alerts = settings, database, alerts
        self._broker = MqttBroker(settings.mqtt, home)
        root = home.root.resolve()
        self._prefix = settings.mqtt.prefix or "kestrel/" + re.sub(r"[^\w.-]", "_", root.name)
        # The same name at each start lets the broker keep the notes that were sent meanwhile.
        place = f"{socket.gethostname()} {root!r} {self._prefix}"
        self._name = "kestrel" + hashlib.sha256(place.encode()).hexdigest()[:16]
        self._published = int(queries.stored_property(database, _CURSOR) or 0)
        self._setups: deque[str] = deque(maxlen=_QUEUED)
        self._notes, self._facts = NoteQueue(), FactQueue(JournalContext(database))
        self._signals = SignalQueue(database, receive)
        self._connected_at: float | None = None
        self._home = home
        self._file_state: tuple[int, ...] | None = None
        self._feed: FeedSettings | None = None

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        self._setups.append(setup_message(decision))

    async def run(self, clock: Clock) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._stay_connected(clock))
            tasks.create_task(self._store_notes())
            tasks.create_task(self._store_facts(clock))
            tasks.create_task(self._signals.run())

    async def _stay_connected(self, clock: Clock) -> None:
        pauses = backoff(self._settings.exchange.poll_seconds, _LONGEST_PAUSE)
        while True:
            self._connected_at = None
            try:
                await self._session(clock)
            except* aiomqtt.MqttError as errors:
                trouble = self._broker.trouble(errors.exceptions[0])
                self._alerts.fault("mqtt", f"{trouble} Trading goes on.")
                self._broker.learn_from(errors.exceptions[0])
            if self._connected_at and time.monotonic() - self._connected_at > _LONGEST_PAUSE:
                pauses = backoff(self._settings.exchange.poll_seconds, _LONGEST_PAUSE)
            await asyncio.sleep(next(pauses))

    async def _session(self, clock: Clock) -> None:
        status, mode = f"{self._prefix}/public/status", self._settings.mode
        offline = status_message(False, mode)
        will = aiomqtt.Will(status, offline, qos=1, retain=True)
        async with self._broker.lasting_client(self._name, will) as client:
            try:
                for topic in ("notes", "facts", "signals"):
                    await client.subscribe(f"{self._prefix}/{topic}", qos=1)
                # A broker sends what it has kept as soon as the session is taken up again.
                backlog = len(client.messages) > 0
                await client.publish(status, status_message(True, mode), qos=1, retain=True)
                self._connected_at = time.monotonic()
                self._alerts.clear("mqtt")
                logger.info("MQTT: on {} under {}/.", self._broker.address, self._prefix)
                async with asyncio.TaskGroup() as both:
                    both.create_task(self._publish(client, clock))
                    both.create_task(self._take_messages(client, clock, backlog))
            finally:
                # A polite goodbye discards the will.
                with suppress(aiomqtt.MqttError):
                    await client.publish(status, offline, qos=1, retain=True, timeout=2)

    async def _publish(self, client: aiomqtt.Client, clock: Clock) -> None:
        """One at a time, each after the last one's acknowledgement, which keeps the order."""
        while True:
            while self._setups:
                setup = self._setups[0]
                await client.publish(f"{self._prefix}/private/setups", setup, qos=1)
                if self._setups[0] is setup:
                    self._setups.popleft()
            if record := self._next_record(clock.now()):
                seq, line = record
                await client.publish(f"{self._prefix}/public/decisions", line, qos=1)
                self._published = seq
                self._database.stage(PropertyRow, _CURSOR, key=_CURSOR, value=str(seq))
            else:
                await asyncio.sleep(self._settings.exchange.poll_seconds)

    def _next_record(self, now: int) -> tuple[int, str] | None:
        if (edited := self._feed_settings()) is None:
            return None
        for seq, line in queries.records_after(self._database, self._published, 1):
            record = json.loads(line)
            # A trade keeps the holding time that it was opened with, whatever the rules say now.
            hours = holding_hours(self._database)[record["rules_hash"]]
            feeds = self._settings.feed, edited
            delay = max(effective_delay(feed, record["mode"], hours) for feed in feeds)
            if is_due(parse_time(record["time"]), delay, now):
                return seq, line
        return None

    def _feed_settings(self) -> FeedSettings | None:
        """As the file has them now, since a message cannot be withdrawn. None if unreadable."""
        if (state := file_state(self._home.settings_file)) != self._file_state:
            self._file_state = state
            try:
                self._feed = load_publishing_settings(self._home)
                self._alerts.clear("mqtt_delay")
            except (InputError, OSError) as error:
                self._feed = None
                message = f"MQTT publishes no decision until feed.delay can be read. {error}"
                self._alerts.fault("mqtt_delay", message)
        return self._feed

    async def _take_messages(self, client: aiomqtt.Client, clock: Clock, backlog: bool) -> None:
        fresh_from = time.monotonic() + _BACKLOG_SECONDS * backlog
        async for message in client.messages:
            # A retained message comes again with each connection, however old it is.
            if message.retain or not message.payload:
                continue
            if message.topic.value == f"{self._prefix}/signals":
                self._signals.put(message.payload, held=time.monotonic() < fresh_from)
                continue
            kind = "fact" if message.topic.value == f"{self._prefix}/facts" else "note"
            try:
                if kind == "fact":
                    self._facts.put(read_fact(message.payload, clock.now(), "mqtt"))
                else:
                    self._notes.put(read_note(message.payload, clock.now()))
            except InputError as error:
                logger.warning("MQTT: a {} was refused: {}", kind, error)

    async def _store_facts(self, clock: Clock) -> None:
        while True:
            try:
                while self._facts.store_next(clock.now()):
                    await asyncio.sleep(_BETWEEN_WRITES)
            except (InputError, JournalError) as error:
                logger.warning("MQTT: a fact was not stored: {}", error)
            await asyncio.sleep(min(self._settings.exchange.poll_seconds, 1))

    async def _store_notes(self) -> None:
        while True:
            try:
                await self._store_note(await self._notes.get())
            except InputError as error:
                logger.warning("MQTT: a note was refused: {}", error)
            await asyncio.sleep(_BETWEEN_WRITES)

    async def _store_note(self, note: Note) -> None:
        while True:
            try:
                if JournalNotes(self._database).add(note):
                    logger.info("MQTT: a note on {}: {}", note.symbol or "the market", note.text)
                return
            except JournalError:
                await asyncio.sleep(1)


def setup_message(decision: Decision) -> str:
    """Private: it has prices, and is not delayed."""
    setup = decision.setup
    return json.dumps(
        {
            "id": setup.id,
            "time": iso(setup.time),
            "symbol": setup.symbol,
            "side": setup.side,
            "playbook": setup.playbook,
            "counter_signal": setup.counter_signal,
            "score": setup.score,
            "parts": dict(setup.parts),
            "entry": f"{setup.entry:f}",
            "stop": f"{setup.stop:f}",
            "target": f"{setup.target:f}",
            "outcome": decision.outcome,
            "limit": decision.limit,
        }
    )


def status_message(online: bool, mode: str) -> str:
    """No threshold or streak: a reset would tell of an approval ahead of the feed's delay."""
    return json.dumps({"status": "online" if online else "offline", "mode": mode})
