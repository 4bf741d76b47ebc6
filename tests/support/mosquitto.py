"""A real Mosquitto on loopback, with TLS and a password, and a subscriber that keeps what comes."""

import ipaddress
import os
import pwd
import shutil
import signal
import ssl
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from paho.mqtt.client import CallbackAPIVersion, Client

from tests.support.daemon import until
from tests.support.inbox import free_port

USER, OTHER, PASSWORD = "kestrel", "other", "broker-pass-0123"


class Mosquitto:
    def __init__(self, folder):
        self._program = shutil.which("mosquitto") or shutil.which("/usr/sbin/mosquitto")
        if not self._program:
            pytest.skip("needs Mosquitto: apt-get install mosquitto")
        folder.mkdir()
        self._folder, self.port, self.certificate = folder, free_port(), folder / "broker.crt"
        _self_sign(self.certificate, folder / "broker.key")
        subprocess.run(
            ["mosquitto_passwd", "-c", "-b", folder / "users", USER, PASSWORD], check=True
        )
        subprocess.run(["mosquitto_passwd", "-b", folder / "users", OTHER, PASSWORD], check=True)
        self._write_acl("readwrite #")
        (folder / "broker.conf").write_text(
            f"user {pwd.getpwuid(os.getuid()).pw_name}\n"
            f"listener {self.port} 127.0.0.1\n"
            f"certfile {self.certificate}\nkeyfile {folder}/broker.key\n"
            f"allow_anonymous false\npassword_file {folder}/users\nacl_file {folder}/acl\n"
            f"persistence true\npersistence_location {folder}/\nlog_dest none\n"
        )

    def settings(self):
        sign_in = {"username": USER, "password": PASSWORD, "ca_file": self.certificate}
        return {"host": "127.0.0.1", "port": self.port} | sign_in

    def allow(self, *rules):
        """Give Kestrel's account only these lines of the ACL, such as "read a/#"."""
        self._write_acl(*rules)
        self._process.send_signal(signal.SIGHUP)

    def let_strangers(self, *rules):
        """Let clients with no password in, with these lines of the ACL."""
        settings, acl = self._folder / "broker.conf", self._folder / "acl"
        settings.write_text(settings.read_text().replace("anonymous false", "anonymous true"))
        self._write_acl("readwrite #")
        acl.write_text("".join(f"topic {rule}\n" for rule in rules) + acl.read_text())
        self._process.send_signal(signal.SIGHUP)

    def limit_connections(self, most):
        self.stop()
        with (self._folder / "broker.conf").open("a") as settings:
            settings.write(f"max_connections {most}\n")
        self.start()

    def start(self):
        self._process = subprocess.Popen([self._program, "-c", self._folder / "broker.conf"])
        until(self._listens, "Mosquitto to listen")
        return self

    def stop(self):
        """It keeps its sessions, so that a subscriber misses nothing that is sent after a start."""
        self._process.terminate()
        self._process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def _write_acl(self, *rules):
        own = "".join(f"topic {rule}\n" for rule in rules)
        (self._folder / "acl").write_text(f"user {OTHER}\ntopic readwrite #\nuser {USER}\n{own}")

    def _listens(self):
        """By a handshake, as its port is open a moment before SIGHUP stops being fatal."""
        assert self._process.poll() is None, "Mosquitto did not start"
        with suppress(OSError):
            return ssl.get_server_certificate(("127.0.0.1", self.port), timeout=10)


class Subscriber:
    def __init__(self, broker, name="follower"):
        self.messages, subscribed = [], []
        self.client = client = Client(CallbackAPIVersion.VERSION2, name, clean_session=False)
        client.tls_set(str(broker.certificate))
        client.username_pw_set(OTHER, PASSWORD)
        client.reconnect_delay_set(0.1, 0.2)
        client.on_message = lambda _, __, message: self.messages.append(message)
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.connect("127.0.0.1", broker.port)
        client.subscribe("#", qos=1)
        client.loop_start()
        until(lambda: subscribed, "the subscription")

    def payloads(self, topic):
        """Without the empty ones, by which Kestrel tries the ACL."""
        return [m.payload.decode() for m in self.messages if m.topic == topic and m.payload]

    def publish(self, topic, payload, **options):
        self.client.publish(topic, payload, qos=1, **options).wait_for_publish(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()


def _self_sign(certificate, key_file):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=loopback broker")
    valid = now - timedelta(days=1), now + timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    signed = draft.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    certificate.write_bytes(signed.public_bytes(pem))
    key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
