"""The link to the MQTT broker. Public records, a status and setups go out.

Trading only ever appends to a bounded queue here, so no broker can hold it up.
"""

import asyncio
import hashlib
import json
import re
import socket
import ssl
import time
from collections import deque
from contextlib import suppress
from typing import Any

import aiomqtt
from loguru import logger
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from kestrel.config.home import Home
from kestrel.config.settings import MqttSettings, Settings, load_publishing_settings
from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.ports import World
from kestrel.domain.times import iso, parse_time
from kestrel.integrations.mqtt.inbox import MqttInbox
from kestrel.journal import queries
from kestrel.journal.database import Database
from kestrel.journal.journal import JournalListener
from kestrel.journal.public_log import holding_hours
from kestrel.publiclog.delay import awaits_a_close, effective_delay, is_due
from kestrel.publiclog.settings import FeedSettings
from kestrel.signals.runner import ReceiveSignal
from kestrel.system.clock import backoff
from kestrel.system.files import file_state

_MOST_UNACKNOWLEDGED, _FOR_EVER = 65_535, 2**32 - 1
_CURSOR = "mqtt_seq"
_QUEUED = 1000
_LONGEST_PAUSE = 30
_BACKLOG_SECONDS = 5
"""How long a broker is given to send all that it had kept."""


class MqttBroker:
    def __init__(self, settings: MqttSettings, home: Home) -> None:
        """Raises InputError for a `ca_file` that cannot be used."""
        self._settings = settings
        self._port = settings.port or (8883 if settings.tls else 1883)
        self._tls = _tls_context(settings, home) if settings.tls else None
        self.address = f"{settings.host}:{self._port}"
        self._speaks_5 = True

    def client(self, **session: Any) -> aiomqtt.Client:
        settings = self._settings
        return aiomqtt.Client(
            settings.host or "",
            self._port,
            username=settings.username,
            password=settings.password.get_secret_value() if settings.password else None,
            tls_context=self._tls,
            keepalive=30,
            **session,
        )

    def lasting_client(self, name: str, will: aiomqtt.Will) -> aiomqtt.Client:
        """An MQTT client whose session outlives the connection.

        With MQTT 5 it takes a whole burst at once. Otherwise the broker queues what it has yet to
        send, and Mosquitto drops all past 1,000 messages, whatever they say.
        """
        if not self._speaks_5:
            return self.client(identifier=name, will=will, clean_session=False)
        wishes = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        wishes.ReceiveMaximum, wishes.SessionExpiryInterval = _MOST_UNACKNOWLEDGED, _FOR_EVER
        version = aiomqtt.ProtocolVersion.V5
        return self.client(
            identifier=name, will=will, protocol=version, clean_start=False, properties=wishes
        )

    def learn_from(self, error: BaseException) -> None:
        self._speaks_5 &= "protocol version" not in str(error).lower()

    def trouble(self, error: BaseException) -> str:
        said = str(error).lower()
        if "certificate" in said:
            fix = "check mqtt.ca_file, and that mqtt.host is a name in the broker's certificate"
        elif "authorized" in said or "password" in said:
            fix = "check mqtt.username and the password"
        else:
            fix = "check that it runs, and mqtt.host, mqtt.port and mqtt.tls"
        return f"The MQTT broker {self.address} cannot be used ({error}): {fix}."


async def probe_mqtt(settings: MqttSettings, home: Home) -> str:
    """Sign in and leave, under another name than the daemon's. Raises KestrelError."""
    if not settings.host:
        return "off"
    broker = MqttBroker(settings, home)
    try:
        async with broker.client():
            return f"connected to {broker.address} {'with' if settings.tls else 'without'} TLS"
    except aiomqtt.MqttError as error:
        raise KestrelError(broker.trouble(error)) from None


def _tls_context(settings: MqttSettings, home: Home) -> ssl.SSLContext:
    authority = settings.ca_file and home.root / settings.ca_file.expanduser()
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise InputError(
            f"mqtt.ca_file: {authority} is not a readable PEM certificate ({error.strerror})"
        ) from None


class MqttLink(JournalListener):
    def __init__(
        self,
        settings: Settings,
        home: Home,
        database: Database,
        world: World,
        receive: ReceiveSignal,
    ) -> None:
        self._settings, self._database, self._alerts = settings, database, world.alerts
        self._broker = MqttBroker(settings.mqtt, home)
        root = home.root.resolve()
        self._prefix = settings.mqtt.prefix or "kestrel/" + re.sub(r"[^\w.-]", "_", root.name)
        # The same name at each start lets the broker keep the notes that were sent meanwhile.
        place = f"{socket.gethostname()} {root!r} {self._prefix}"
        self._name = "kestrel" + hashlib.sha256(place.encode()).hexdigest()[:16]
        self._published = int(database.get_property(_CURSOR) or 0)
        self._setups: deque[str] = deque(maxlen=_QUEUED)
        self._clock, self._inbox = world.clock, MqttInbox(database, receive, world.clock)
        self._connected_at: float | None = None
        self._home = home
        self._file_state: tuple[int, ...] | None = None
        self._feed: FeedSettings | None = None

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        self._setups.append(setup_message(decision))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._stay_connected())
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
                    both.create_task(self._publish(client))
                    both.create_task(self._take_messages(client, backlog))
            finally:
                # A polite goodbye discards the will.
                with suppress(aiomqtt.MqttError):
                    await client.publish(status, offline, qos=1, retain=True, timeout=2)

    async def _publish(self, client: aiomqtt.Client) -> None:
        """One at a time, each after the last one's acknowledgement, which keeps the order."""
        while True:
            while self._setups:
                setup = self._setups[0]
                await client.publish(f"{self._prefix}/private/setups", setup, qos=1)
                if self._setups[0] is setup:
                    self._setups.popleft()
            if record := self._next_record(self._clock.now()):
                seq, line = record
                await client.publish(f"{self._prefix}/public/decisions", line, qos=1)
                self._published = seq
                self._database.set_property(_CURSOR, str(seq))
            else:
                await asyncio.sleep(self._settings.exchange.poll_seconds)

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

    async def _take_messages(self, client: aiomqtt.Client, backlog: bool) -> None:
        fresh_from = time.monotonic() + _BACKLOG_SECONDS * backlog
        async for message in client.messages:
            # A retained message comes again with each connection, however old it is.
            if message.retain or not message.payload:
                continue
            topic = message.topic.value.rpartition("/")[2]
            try:
                self._inbox.put(topic, message.payload, held=time.monotonic() < fresh_from)
            except InputError as error:
                logger.warning("MQTT: a {} was refused: {}", topic.removesuffix("s"), error)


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
