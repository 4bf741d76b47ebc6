"""Standard error under systemd, whose journal takes a line's level from its prefix."""

import os
import sys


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
