"""Tells systemd how the daemon is. Outside a unit, or where nobody listens, it does nothing."""

import os
import socket
from contextlib import suppress

from kestrel.domain.text import one_line


def notify(**fields: object) -> None:
    """As in `notify(READY=1)`. One datagram, which is dropped rather than waited for."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    message = "\n".join(f"{name}={one_line(str(value))}" for name, value in fields.items())
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.setblocking(False)
        channel.sendto(message.encode(), address)


def is_journal(descriptor: int) -> bool:
    """The variable alone does not say: a shell's children inherit it, and may redirect."""
    stream = os.fstat(descriptor)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
