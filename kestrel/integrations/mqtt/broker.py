"""Connections to the MQTT broker, and the check of what its ACL allows."""

import asyncio
import hashlib
import re
import socket
import ssl
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import compress
from typing import Any

import aiomqtt
from paho.mqtt.client import MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from kestrel.config.home import Home
from kestrel.config.settings import MqttSettings
from kestrel.domain.errors import InputError, KestrelError
from kestrel.reports.daemon_status import running_status
from kestrel.system.network import THIS_MACHINE

INCOMING = "notes", "facts", "signals"
DENIED = "mqtt denied"
"""What the key of each such fault begins with."""
_MOST_UNACKNOWLEDGED, _FOR_EVER = 65_535, 2**32 - 1
_ECHO_SECONDS = 2
WHILE_OPEN = {
    "signals": "They can send signals, so only closes are taken.",
    "facts": "They can send facts, so none is taken.",
    "private": "They can read private/, so no setup is sent.",
}


class DeniedError(KestrelError):
    def __init__(self, action: str, topic: str, why: object) -> None:
        super().__init__(
            f"The MQTT broker does not let Kestrel {action} {topic} ({why}): "
            "check its ACL, and mqtt.prefix."
        )


class MqttClient(aiomqtt.Client):
    """Adds what aiomqtt hides of paho: acknowledging by hand, the DUP flag, and denials."""

    def __init__(self, *address: Any, **options: Any) -> None:
        super().__init__(*address, **options)
        self._client.manual_ack_set(True)
        self._refusal: object = None
        self._sending = asyncio.Lock()
        self.redelivered: set[int] = set()
        """The packet numbers of the unacknowledged messages that the broker had sent before."""

    def acknowledge(self, message: aiomqtt.Message) -> None:
        self.redelivered.discard(message.mid)
        self._client.ack(message.mid, message.qos)

    async def send(self, topic: str, payload: str, retain: bool = False) -> None:
        """Publish at QoS 1. Raises DeniedError, which only MQTT 5 can tell, or MqttError."""
        async with self._sending:
            await self.publish(topic, payload, qos=1, retain=retain)
            if self._refusal:
                raise DeniedError("publish to", topic, self._refusal)

    async def listen(self, topics: Iterable[str]) -> None:
        """Subscribe at QoS 1. Raises DeniedError once all are tried, or MqttError."""
        wanted = [(topic, 1) for topic in topics]
        codes: Any = await self.subscribe(wanted)
        for (topic, _), code in zip(wanted, codes, strict=True):
            if code.is_failure:
                raise DeniedError("subscribe to", topic, code)

    def _on_message(self, client: Any, userdata: Any, message: MQTTMessage) -> None:
        if message.dup:
            self.redelivered.add(message.mid)
        super()._on_message(client, userdata, message)

    def _on_publish(
        self, client: Any, userdata: Any, mid: int, reason_code: Any, properties: Any
    ) -> None:
        self._refusal = reason_code if reason_code.is_failure else None
        super()._on_publish(client, userdata, mid, reason_code, properties)


class MqttBroker:
    def __init__(self, settings: MqttSettings, home: Home) -> None:
        """Raises InputError for a `ca_file` that cannot be used."""
        self._settings = settings
        self._port = settings.port or (8883 if settings.tls else 1883)
        self._tls = _tls_context(settings, home) if settings.tls else None
        self.address = f"{settings.host}:{self._port}"
        self._speaks_5 = True
        root = home.root.resolve()
        self.prefix = settings.prefix or "kestrel/" + re.sub(r"[^\w.-]", "_", root.name)
        self.incoming = [f"{self.prefix}/{topic}" for topic in INCOMING]
        self._place = f"{socket.gethostname()} {root!r} {self.prefix}"

    def client(self, stranger: bool = False, **session: Any) -> MqttClient:
        """A `stranger` has no password. An account that has none either is anybody's."""
        settings = self._settings
        if stranger and settings.password:
            settings = settings.model_copy(update={"username": None, "password": None})
        return MqttClient(
            settings.host or "",
            self._port,
            username=settings.username,
            password=settings.password.get_secret_value() if settings.password else None,
            tls_context=self._tls,
            keepalive=30,
            protocol=aiomqtt.ProtocolVersion.V5 if self._speaks_5 else None,
            **session,
        )

    def lasting_client(self, session: str, will: aiomqtt.Will | None = None) -> MqttClient:
        """An MQTT client whose session outlives the connection.

        With MQTT 5 it takes a whole burst at once. Otherwise the broker queues what it has yet to
        send, and Mosquitto drops all past 1,000 messages, whatever they say.
        """
        # The same name at each start lets the broker keep what was sent meanwhile.
        name = "kestrel" + hashlib.sha256((self._place + session).encode()).hexdigest()[:16]
        if not self._speaks_5:
            return self.client(identifier=name, will=will, clean_session=False)
        wishes = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        wishes.ReceiveMaximum, wishes.SessionExpiryInterval = _MOST_UNACKNOWLEDGED, _FOR_EVER
        return self.client(identifier=name, will=will, clean_start=False, properties=wishes)

    async def check_delivery(self) -> list[str]:
        """Return the incoming topics that could not be tried. Raises DeniedError.

        Mosquitto grants every subscription and then withholds the messages, so an empty one is
        sent to each topic and awaited. Some brokers hang up on a denial: hence its own connection.
        """
        untried = list(self.incoming)
        with suppress(aiomqtt.MqttError):
            async with self.client() as client:
                await client.listen(self.incoming)
                for topic in self.incoming if self._speaks_5 else ():
                    if await _try_echo(client, client, topic):
                        untried.remove(topic)
        return untried

    async def open_topics(self, mode: str) -> set[str]:
        """Which of signals and facts a stranger can write, and whether it can read private.

        Raises MqttError where the broker does not answer Kestrel either, which shows nothing.
        """
        settings = self._settings
        if mode != "live" and settings.host in THIS_MACHINE and not settings.password:
            return set()  # Mosquitto as it is installed will do until there is real money.

        async def is_open(topic: str, reads: bool) -> bool:
            async with self.client() as own:
                with suppress(aiomqtt.MqttError, DeniedError):
                    async with self.client(stranger=True) as stranger:
                        reader, writer = (stranger, own) if reads else (own, stranger)
                        await reader.listen([topic])
                        return await _try_echo(writer, reader, topic)
                await own.unsubscribe(topic)
            return False

        topics = {"signals": "signals", "facts": "facts", "private": "private/check"}
        tries = (is_open(f"{self.prefix}/{at}", name == "private") for name, at in topics.items())
        return set(compress(topics, await asyncio.gather(*tries)))

    def exposure(self, topics: Collection[str]) -> str:
        effects = " ".join(effect for name, effect in WHILE_OPEN.items() if name in topics)
        return (
            f"The MQTT broker {self.address} lets in clients with no password. {effects} Give "
            f"Kestrel a password, and keep others out of {self.prefix}/ by the broker's ACL."
        )

    def learn_from(self, error: BaseException) -> bool:
        """Fall back to MQTT 3.1.1 if the error asks for that, and say whether it did."""
        refused = self._speaks_5 and "protocol version" in str(error).lower()
        self._speaks_5 &= not refused
        return refused

    def trouble(self, error: BaseException) -> str:
        said = str(error).lower()
        if "certificate" in said:
            fix = "check mqtt.ca_file, and that mqtt.host is a name in the broker's certificate"
        elif "authorized" in said or "password" in said:
            fix = "check mqtt.username and the password"
        else:
            fix = "check that it runs, and mqtt.host, mqtt.port and mqtt.tls"
        return f"The MQTT broker {self.address} cannot be used ({error}): {fix}."


async def probe_mqtt(settings: MqttSettings, home: Home, mode: str) -> str:
    """Try the ACL with empty messages, under another name than the daemon's.

    None goes to a topic that followers read. Raises KestrelError.
    """
    if not settings.host:
        return "off"
    broker = MqttBroker(settings, home)
    while True:
        try:
            async with broker.client() as client:
                for branch in ("public", "private"):
                    await client.send(f"{broker.prefix}/{branch}/check", "")
            exposed = await broker.open_topics(mode)
            break
        except aiomqtt.MqttError as error:
            if not broker.learn_from(error):
                raise KestrelError(broker.trouble(error)) from None
    if exposed:
        raise KestrelError(broker.exposure(exposed))
    untried, status = await broker.check_delivery(), running_status(home)
    for key, fault in status.faults.items() if status else ():
        if key.startswith(DENIED):
            raise KestrelError(fault)
    unknown = f"; whether it may read {', '.join(untried)} could not be tried" if untried else ""
    return f"connected to {broker.address} {'with' if settings.tls else 'without'} TLS{unknown}"


async def _try_echo(writer: MqttClient, reader: MqttClient, topic: str) -> bool:
    """Whether it could be tried. Raises DeniedError if the message does not come back."""
    try:
        await writer.send(topic, "")
        while True:  # Other messages may be ahead of it.
            message = await asyncio.wait_for(anext(reader.messages), _ECHO_SECONDS)
            reader.acknowledge(message)
            if message.topic.value == topic and not message.payload:
                return True
    except DeniedError:
        return False
    except TimeoutError:
        raise DeniedError("read", topic, "a test message did not come back") from None


def _tls_context(settings: MqttSettings, home: Home) -> ssl.SSLContext:
    authority = settings.ca_file and home.root / settings.ca_file.expanduser()
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise InputError(
            f"mqtt.ca_file: {authority} is not a readable PEM certificate ({error.strerror})"
        ) from None
