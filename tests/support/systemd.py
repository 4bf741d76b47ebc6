"""Stands where systemd would, on a real notify socket."""

import socket
import threading
import time
from contextlib import suppress


class Systemd:
    def __init__(self, address):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(address.replace("@", "\0"))
        self.socket.settimeout(0.05)
        self.messages, self._open = [], True
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        while self._open:
            with suppress(TimeoutError):
                self.messages.append(self.socket.recv(4096).decode())

    def feeds(self):
        return self.messages.count("WATCHDOG=1")

    def goes_quiet(self):
        fed = self.feeds()
        time.sleep(1)
        return self.feeds() == fed

    def close(self):
        self._open = False
        self._reader.join()
        self.socket.close()
