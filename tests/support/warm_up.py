"""Imported by the server that `Forked` processes come from, and by nothing else.

A daemon's first start imports, compiles and builds much that its forks can then keep.
"""

import gc
import io
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory

import kestrel.cli.run  # noqa: F401
from tests.loopback.model import says
from tests.loopback.telegram import LoopbackTelegram
from tests.support import remembered
from tests.support.command import forget_operators_settings
from tests.support.daemon import Rig

forget_operators_settings()
remembered.install()
with (
    redirect_stderr(io.StringIO()),
    TemporaryDirectory() as folder,
    LoopbackTelegram() as bot,
    Rig(Path(folder), mode="testnet", model=says(), **bot.settings) as rig,
):
    rig.start().step_to(rig.sound[0].time)
gc.freeze()
