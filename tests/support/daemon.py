"""A home, the loopback venue, a loopback model and the daemon between them.

    with Rig(tmp_path, model=says("VETO"), mode="testnet") as rig:
        rig.start()                    # in a thread of this process; process=True for `kestrel run`
        rig.step_to(rig.setups[0].time)  # returns once that close's cycle has finished
        rig.records(), rig.log(), rig.daemon_status(), rig.venue.requests("entry")

Settings are keywords, as in `alerts__urls=...`, or entries of `rig.env`. The venue's clock starts
one candle before `rig.setups[0]`, and `start` returns after the cycle of that close. `stop` and
`start` again is a restart. In process, `rig.daemon` is the daemon and `rig.call` runs in its loop.
`forked=True` is `kestrel run` too, and starts sooner: for tests that are not about the start.
"""

import asyncio
import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from shutil import copytree

from kestrel.config.home import DEFAULTS, Home
from kestrel.config.settings import load_settings
from kestrel.domain.times import parse_span
from kestrel.market.synthetic import synthetic_market
from kestrel.reports.daemon_status import read_daemon_status
from kestrel.rules.readings import vetoed_in_code
from kestrel.scanner.scan import Scanner
from tests.loopback.model import LoopbackModel
from tests.loopback.venue import LoopbackVenue
from tests.support.builders import shipped_book
from tests.support.command import KESTREL, kestrel
from tests.support.forked import Forked, no_pacing

PATIENCE = 90


def until(condition, what="the condition", seconds=PATIENCE):
    """The first true value of `condition()`. One that is costly is asked less often."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02 + min(10 * (time.thread_time() - began), 0.2))


@cache
def small_market():
    return synthetic_market(days=20, coins=3)


def setups_in(histories):
    """What the shipped playbooks find, in the order of time, once a full window has passed."""
    candles, playbooks, scanner = histories[0].candles, shipped_book().playbooks, Scanner()
    closes = candles.time[playbooks.window(candles.timeframe) + 1 :] + candles.timeframe
    return [s for close in closes.tolist() for s in scanner.setups(histories, playbooks, close)]


@cache
def _small_setups():
    return setups_in(small_market())


class Rig:
    def __init__(
        self, root, *, histories=None, venue=None, model=None, venue_id="binanceusdm", **settings
    ):
        """`model` is a script, and without one the rubric rules. Any `venue` stays the caller's."""
        self.home, self._stack = Home(root), ExitStack()
        self.histories = histories or small_market()
        self.timeframe = self.histories[0].candles.timeframe
        # It polls ten times as often as a daemon does, which no rate limit is made for.
        self.unpaced = venue is None
        self.venue = venue or self._stack.enter_context(
            LoopbackVenue(
                self.histories, start=self.setups[0].time - self.timeframe, check_rate=False
            )
        )
        self.model = model and self._stack.enter_context(LoopbackModel(model))
        self.daemon = self.process = self._thread = None
        for folder in ("config", "rules"):
            if not (root / folder).exists():
                copytree(DEFAULTS / folder, root / folder)
        symbols = json.dumps([history.symbol for history in self.histories])
        settings = {"exchange__poll_seconds": 0.1, "universe__symbols": symbols} | settings
        self.env = self.venue.environment(venue_id) | (self.model.env() if self.model else {})
        self.env |= {f"KESTREL_{name.upper()}": str(value) for name, value in settings.items()}

    @cached_property
    def setups(self):
        return (
            list(_small_setups()) if self.histories is small_market() else setups_in(self.histories)
        )

    @cached_property
    def sound(self):
        """The setups on which a model would be asked."""
        rubric = shipped_book().rubric
        return [setup for setup in self.setups if not vetoed_in_code(rubric, setup, {})]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._stack:
            if self.process:
                self.stop(signal.SIGKILL)
            elif self._thread:
                self.stop()

    def start(self, *, process=False, forked=False, wait=True, **options):
        """`options` go to `open_daemon`, in process only."""
        self._before = self.daemon_status()
        command, env = ["run", "--home", str(self.home.root)], os.environ | self.env
        if forked:
            self.process = Forked(command, env, self.home.root / "stderr", self.unpaced)
        elif process:
            with (self.home.root / "stderr").open("ab") as output:
                self.process = subprocess.Popen(
                    [*KESTREL, *command], env=env, stdout=output, stderr=output
                )
        else:
            if self.unpaced:
                self._stack.enter_context(no_pacing())
            self._start_thread(options)
        if wait:
            self.wait_for_cycle(self.venue.now() // self.timeframe * self.timeframe)
        return self

    def stop(self, number=signal.SIGTERM):
        """Returns the exit code of a process."""
        if self.process:
            self.process.send_signal(number)
            code, self.process = self.process.wait(PATIENCE), None
            return code
        self._events.call_soon_threadsafe(self._stop.set)
        self._thread.join(PATIENCE)
        self.daemon = self._thread = None
        return self._ended.result(0)

    def step_to(self, close):
        self.venue.advance_to(close)
        self.wait_for_cycle(close // self.timeframe * self.timeframe)

    def step(self, span=None):
        """To the next close, or to the last one within a span such as "2h"."""
        then = self.venue.now() + (parse_span(span) if span else self.timeframe)
        self.step_to(then // self.timeframe * self.timeframe)

    def wait_for_cycle(self, close):
        def finished():
            status = self.daemon_status()
            return status and status != self._before and status.last_close >= close

        self.until(finished, f"the cycle of {close}")

    def until(self, condition, what="the condition"):
        """Gives up at once if the daemon has ended."""

        def holds():
            ended = self.process and self.process.poll() is not None
            value = condition()
            assert value or not ended, f"the daemon has ended:\n{self.stderr()}"
            return value

        return until(holds, what)

    def until_logged(self, text):
        self.until(lambda: text in self.log(), f"{text!r} in the log")

    def call(self, function):
        async def run():
            return function()

        return asyncio.run_coroutine_threadsafe(run(), self._events).result(PATIENCE)

    def kestrel(self, *arguments):
        """Another command, on the same home and settings."""
        with self.environment():
            return kestrel(*arguments, "--home", self.home.root)

    def settings(self):
        with self.environment():
            return load_settings(self.home)

    @contextmanager
    def environment(self):
        before = dict(os.environ)
        os.environ.update(self.env)
        try:
            yield
        finally:
            for name in self.env.keys() - before.keys():
                del os.environ[name]
            os.environ.update(before)

    def daemon_status(self):
        return read_daemon_status(self.home)

    def records(self):
        return [json.loads(line) for line in _text(self.home.public_log).split("\n")[:-1]]

    def log(self):
        return _text(self.home.logs / "kestrel.log")

    def stderr(self):
        return _text(self.home.root / "stderr")

    def _start_thread(self, options):
        from kestrel.daemon.app import open_daemon

        settings, started, self._ended = self.settings(), Future(), Future()

        async def run():
            self._events, self._stop = asyncio.get_running_loop(), asyncio.Event()
            async with open_daemon(self.home, settings, **options) as daemon:
                started.set_result(daemon)
                await self._stop.wait()

        def work():
            try:
                self._ended.set_result(asyncio.run(run()))
            except BaseException as error:
                (self._ended if started.done() else started).set_exception(error)

        thread = threading.Thread(target=work, name="daemon", daemon=True)
        thread.start()
        self.daemon, self._thread = started.result(PATIENCE), thread


def _text(path):
    return path.read_text("utf-8", "replace") if path.exists() else ""
