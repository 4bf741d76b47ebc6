"""A connection to the MQTT broker of the settings, for the daemon and for `kestrel doctor`."""

import ssl
from typing import Any

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from kestrel.config.daemon_settings import MqttSettings
from kestrel.config.home import Home
from kestrel.domain.errors import InputError, KestrelError

_MOST_UNACKNOWLEDGED, _FOR_EVER = 65_535, 2**32 - 1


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
        """Its session outlives the connection.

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
