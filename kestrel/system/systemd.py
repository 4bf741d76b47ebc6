"""Speaks to systemd: its notification socket, and its journal's prefixes for a line's level."""

import os
import socket
import sys
from contextlib import suppress

from kestrel.domain.text import one_line


def is_journal(descriptor: int) -> bool:
    """The variable alone does not say: a shell's children inherit it, and may redirect."""
    try:
        file = os.fstat(descriptor)
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{file.st_dev}:{file.st_ino}"


def print_error(message: str) -> None:
    prefix = "<3>" if is_journal(2) else ""
    print(*(prefix + line for line in message.split("\n")), sep="\n", file=sys.stderr)


def notify(**fields: object) -> None:
    """Send systemd one datagram, as in `notify(READY=1)`. It is dropped rather than waited for."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    message = "\n".join(f"{name}={one_line(str(value))}" for name, value in fields.items())
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.setblocking(False)
        channel.sendto(message.encode(), address)
