"""Runs the `kestrel` command: in this process where that will do, as it is much quicker."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout

from kestrel.cli.main import main

KESTREL = (sys.executable, "-m", "kestrel")


def forget_operators_settings():
    """A developer's own keys and settings must never reach a test."""
    own = ("KESTREL_", "CREDENTIALS_DIRECTORY", "NOTIFY_SOCKET", "STABLE_PROMPT_TIME")
    for name in [name for name in os.environ if name.startswith(own)]:
        del os.environ[name]


def kestrel(*arguments):
    """Through the real entry point. From an async test, call it with `asyncio.to_thread`."""
    out, err, code = io.TextIOWrapper(io.BytesIO(), "utf-8", newline=""), io.StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code or 0
    out.seek(0)
    return subprocess.CompletedProcess(arguments, code, out.read(), err.getvalue())


def kestrel_process(*arguments, env=None, **options):
    return subprocess.run(
        [*KESTREL, *map(str, arguments)],
        env=os.environ | (env or {}),
        capture_output=True,
        encoding="utf-8",
        timeout=150,
        **options,
    )
