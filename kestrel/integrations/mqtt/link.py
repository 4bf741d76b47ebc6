"""The link to the MQTT broker. Records, a status and setups go out, and signals come in.

Trading only ever appends to a bounded queue here, so no broker can hold it up.
"""

import asyncio
import json
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial

import aiomqtt
from loguru import logger

from kestrel.config.home import Home
from kestrel.config.settings import Settings, load_publishing_settings
from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError
from kestrel.domain.ports import Alerts
from kestrel.domain.signal import Delivery, OutsideSignal, SignalRefusal
from kestrel.domain.times import iso, parse_time
from kestrel.integrations.mqtt.broker import DENIED, WHILE_OPEN, DeniedError, MqttBroker, MqttClient
from kestrel.integrations.mqtt.inbox import MqttInbox
from kestrel.journal import queries
from kestrel.journal.database import Database
from kestrel.journal.journal import JournalListener
from kestrel.journal.public_log import holding_hours
from kestrel.publiclog.delay import awaits_a_close, effective_delay, is_due
from kestrel.publiclog.settings import FeedSettings
from kestrel.signals.intake import Intake
from kestrel.signals.messages import read_body, read_signal
from kestrel.system.clock import backoff, cancellable
from kestrel.system.files import file_state

_CURSOR = "mqtt_seq"
_QUEUED = 1000
_LONGEST_PAUSE, _LOOK_SECONDS = 30, 600
_BACKLOG_SECONDS = 5
"""How long a broker is given to send all that it had kept."""
_Unacknowledged = asyncio.Queue[tuple[aiomqtt.Message, Callable[[], Awaitable[object]] | None]]


class MqttLink(JournalListener):
    def __init__(
        self, settings: Settings, home: Home, database: Database, alerts: Alerts, intake: Intake
    ) -> None:
        """In safe mode it only takes signals, and leaves notes and facts with the broker."""
        self._settings, self._database, self._alerts = settings, database, alerts
        self._broker, self._intake = MqttBroker(settings.mqtt, home), intake
        self._prefix = self._broker.prefix
        self._published = int(database.get_property(_CURSOR) or 0)
        self._setups: deque[str] = deque(maxlen=_QUEUED)
        self._clock, self._inbox = intake.clock, MqttInbox(database, intake.clock)
        self._connected_at: float | None = None
        self._home, self._open = home, set(WHILE_OPEN)
        self._file_state: tuple[int, ...] | None = None
        self._feed: FeedSettings | None = None

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        self._setups.append(setup_message(decision))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(cancellable(self._stay_connected()))
            tasks.create_task(self._inbox.run(min(self._settings.exchange.poll_seconds, 0.05)))

    async def _stay_connected(self) -> None:
        pauses = backoff(self._settings.exchange.poll_seconds, _LONGEST_PAUSE)
        while True:
            self._connected_at = None
            try:
                await self._session()
            except* aiomqtt.MqttError as errors:
                trouble = self._broker.trouble(errors.exceptions[0])
                self._alerts.fault("mqtt", f"{trouble} Trading goes on.")
                self._broker.learn_from(errors.exceptions[0])
            if self._connected_at and time.monotonic() - self._connected_at > _LONGEST_PAUSE:
                pauses = backoff(self._settings.exchange.poll_seconds, _LONGEST_PAUSE)
            await asyncio.sleep(next(pauses))

    async def _session(self) -> None:
        """Connect once for each topic, so that a flood of one pushes no other out of the broker."""
        status, mode = f"{self._prefix}/public/status", self._settings.mode
        offline = status_message(False, mode)
        will = aiomqtt.Will(status, offline, qos=1, retain=True)
        *others, signals = self._broker.incoming
        async with AsyncExitStack() as stack:
            enter, lasting = stack.enter_async_context, self._broker.lasting_client
            clients = {t: await enter(lasting(t)) for t in others if not self._intake.safe_mode}
            main = clients[signals] = await enter(lasting("", will))
            try:
                with suppress(DeniedError):  # `_check_subscriptions` reports it.
                    await _listen(clients)
                await main.unsubscribe(others)
                await self._look_for_strangers()
                self._connected_at = time.monotonic()
                self._alerts.clear("mqtt")
                logger.info("MQTT: on {} under {}/.", self._broker.address, self._prefix)
                async with asyncio.TaskGroup() as tasks:
                    for client in clients.values():
                        taken = _Unacknowledged()
                        tasks.create_task(cancellable(self._take_messages(client, taken)))
                        tasks.create_task(_acknowledge(client, taken))
                    tasks.create_task(cancellable(self._check_subscriptions(clients)))
                    tasks.create_task(cancellable(self._keep_looking()))
                    if not self._intake.safe_mode:
                        tasks.create_task(cancellable(self._publish(main)))
            finally:
                # A polite goodbye discards the will.
                with suppress(aiomqtt.MqttError):
                    await main.publish(status, offline, qos=1, retain=True, timeout=2)

    async def _look_for_strangers(self) -> None:
        """Where the check fails, the last finding stands. Before the first, all counts as open."""
        try:
            self._open = await self._broker.open_topics(self._settings.mode)
            fault = self._broker.exposure(self._open)
        except aiomqtt.MqttError as error:
            fault = f"No MQTT entry is taken until it is checked. {self._broker.trouble(error)}"
        if self._open:
            self._alerts.fault("mqtt open", fault)
        else:
            self._alerts.clear("mqtt open")

    async def _keep_looking(self) -> None:
        """A broker takes up new settings without dropping its clients."""
        while True:
            soon = 10 * self._settings.exchange.poll_seconds
            await asyncio.sleep(soon if self._open else _LOOK_SECONDS)
            await self._look_for_strangers()

    async def _check_subscriptions(self, clients: Mapping[str, MqttClient]) -> None:
        """Keep a fault, and subscribe again, for as long as the broker withholds a topic."""
        for pause in backoff(self._settings.exchange.poll_seconds, _LONGEST_PAUSE):
            try:
                await _listen(clients)
                await self._broker.check_delivery()
            except DeniedError as error:
                self._alerts.fault(DENIED, f"{error} What is sent there is lost.")
                await asyncio.sleep(pause)
            else:
                self._alerts.clear(DENIED)
                return

    async def _publish(self, client: MqttClient) -> None:
        """One at a time, each after the last one's acknowledgement, which keeps the order."""
        online, announced = status_message(True, self._settings.mode), False
        while True:
            announced = announced or await self._send(client, "public/status", online, retain=True)
            while self._setups and "private" not in self._open:
                if not await self._send(client, "private/setups", setup := self._setups[0]):
                    break
                if self._setups[0] is setup:
                    self._setups.popleft()
            record = self._next_record(self._clock.now())
            if record and await self._send(client, "public/decisions", record[1]):
                self._published = record[0]
                self._database.set_property(_CURSOR, str(self._published))
            else:
                await asyncio.sleep(self._settings.exchange.poll_seconds)

    async def _send(self, client: MqttClient, topic: str, text: str, retain: bool = False) -> bool:
        """Publish, and say whether the broker took it. A denial is a fault until it does."""
        try:
            await client.send(f"{self._prefix}/{topic}", text, retain)
        except DeniedError as error:
            self._alerts.fault(f"{DENIED} {topic}", f"{error} It is sent once that is fixed.")
            return False
        self._alerts.clear(f"{DENIED} {topic}")
        return True

    def _next_record(self, now: int) -> tuple[int, str] | None:
        if (edited := self._feed_settings()) is None:
            return None
        for seq, line in queries.records_after(self._database, self._published, 1):
            record = json.loads(line)
            # A trade keeps the holding time that it was opened with, whatever the rules say now.
            holding, time = holding_hours(self._database), parse_time(record["time"])
            hours, mode = holding[record["rules_hash"]], record["mode"]
            feeds = self._settings.feed, edited
            delay = max(effective_delay(feed, mode, hours) for feed in feeds)
            if is_due(time, delay, now) and not awaits_a_close(mode, time, delay, holding, hours):
                return seq, line
        return None

    def _feed_settings(self) -> FeedSettings | None:
        """The feed's settings as now on disk, or None. A sent message cannot be withdrawn."""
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

    async def _take_messages(self, client: MqttClient, taken: _Unacknowledged) -> None:
        # A broker sends what it has kept as soon as the session is taken up again.
        fresh_from = time.monotonic() + _BACKLOG_SECONDS * (len(client.messages) > 0)
        async for message in client.messages:
            topic = message.topic.value.rpartition("/")[2]
            stored: Callable[[], Awaitable[object]] | None = None
            # A retained message comes again with each connection, however old it is.
            if message.retain or not message.payload:
                pass
            elif topic == "signals":
                again = message.mid in client.redelivered
                delivery = Delivery(message.mid, again, again or time.monotonic() < fresh_from)
                read = partial(_read_signal, message.payload)
                bar = SignalRefusal.OPEN_BROKER if topic in self._open else None
                sent = self._intake.receive(
                    read, "mqtt", delivery if message.qos else None, bar=bar
                )
                stored = partial(asyncio.wrap_future, sent)
            elif topic in self._open:
                logger.warning("MQTT: a fact was refused: anybody may have sent it.")
            else:
                try:
                    if self._inbox.put(topic, message.payload):
                        stored = self._inbox.warnings_stored
                except InputError as error:
                    logger.warning("MQTT: a {} was refused: {}", topic.removesuffix("s"), error)
            if message.qos:
                taken.put_nowait((message, stored))


async def _listen(clients: Mapping[str, MqttClient]) -> None:
    """Raises DeniedError once every topic is tried."""
    tries = (client.listen([topic]) for topic, client in clients.items())
    for error in await asyncio.gather(*tries, return_exceptions=True):
        if error:
            raise error


async def _acknowledge(client: MqttClient, taken: _Unacknowledged) -> None:
    """Acknowledge in the order of arrival, as MQTT asks, and a signal or warning once on disk."""
    while True:
        message, stored = await taken.get()
        if stored:
            await stored()
        client.acknowledge(message)


def _read_signal(payload: bytes) -> OutsideSignal:
    return read_signal(read_body(payload))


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
            "target": setup.target and f"{setup.target:f}",
            "outcome": decision.outcome,
            "limit": decision.limit,
        }
    )


def status_message(online: bool, mode: str) -> str:
    """The public status. It omits the streak, whose reset would reveal a delayed approval."""
    return json.dumps({"status": "online" if online else "offline", "mode": mode})
