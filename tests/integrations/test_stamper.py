import asyncio
import threading
from contextlib import asynccontextmanager, closing

import pytest

from kestrel.config.settings import load_settings
from kestrel.domain.engine_state import EngineState
from kestrel.domain.errors import InputError
from kestrel.integrations.stamper import Stamper
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.publiclog.settings import StampSettings
from kestrel.publiclog.stamps import parse_stamp, read_roots, roots_file, stamps_file
from kestrel.publiclog.verify import verify_log
from tests.support.alerts import KeptAlerts
from tests.support.authority import Authority
from tests.support.daemon import Rig, until
from tests.support.records import Log, varied


@pytest.fixture
def authority(tmp_path):
    authority = Authority(tmp_path / "authority")
    with authority.served() as authority.url:
        yield authority


def stamped(home):
    path = stamps_file(home.public_log)
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [stamp.seq for stamp in map(parse_stamp, lines) if stamp]


async def soon(condition):
    await asyncio.to_thread(until, condition)


@asynccontextmanager
async def stamping(log, authority):
    """Gives a function that records decisions, and the alerts."""
    alerts = KeptAlerts()
    settings = StampSettings(url=authority.url, root=authority.root, pause_seconds=0.01)
    with closing(Database(log.home.journal)) as database:
        journal = Journal(database, log.path, "paper", log.sign, alerts)
        task = asyncio.create_task(Stamper(settings, log.home, database, alerts).run(0.01))
        try:
            yield lambda some: [journal.record(one, EngineState()) for one in some], alerts
        finally:
            task.cancel()
            await asyncio.wait([task])
    assert task.cancelled()


@pytest.mark.parametrize("trouble", ["503", "junk", "huge", "a replayed reply", "another root"])
async def test_one_stamp_catches_up_after_an_outage_which_is_a_fault(tmp_path, authority, trouble):
    log, decisions = Log(tmp_path / "home"), varied(4)
    async with stamping(log, authority) as (record, alerts):
        record(decisions[:1])
        await soon(lambda: stamped(log.home) == [1])
        old = authority.reply(authority.queries[0][1])
        authority.answer = {
            "503": lambda _: (503, b""),
            "junk": lambda _: (200, b"<html>"),
            "huge": lambda _: (200, bytes(70_000)),
            "a replayed reply": lambda _: (200, old),
            "another root": Authority(tmp_path / "other").honestly,
        }[trouble]
        record(decisions[1:3])
        await soon(lambda: "from 2 on" in alerts.faults.get("stamps", ""))
        record(decisions[3:])
        asked = len(authority.queries)
        await soon(lambda: len(authority.queries) > asked + 1)
        authority.answer = authority.honestly
        await soon(lambda: stamped(log.home) == [1, 4] and not alerts.faults)

    assert len(verify_log(log.path, stamp_root=authority.root).stamped_after) == 4
    assert {kind for kind, _ in authority.queries} == {"application/timestamp-query"}


async def test_a_restart_sets_aside_what_is_no_stamp_and_keeps_a_former_root(tmp_path, authority):
    log, decisions = Log(tmp_path / "home"), varied(2)
    async with stamping(log, authority) as (record, _):
        record(decisions[:1])
        await soon(lambda: stamped(log.home) == [1])
    strays = authority.line(9, "a" * 64) + b'{"seq":2,"ha'
    with stamps_file(log.path).open("ab") as file:
        file.write(strays)

    second = Authority(tmp_path / "second", "Second Root")
    with second.served() as second.url:
        async with stamping(log, second) as (record, alerts):
            record(decisions[1:])
            await soon(lambda: stamped(log.home) == [1, 2])

    assert (log.home.logs / "decisions.stamps.damaged").read_bytes() == strays + b"\n"
    assert ["not stamps of this log" in told for told in alerts.told] == [True]
    assert len(read_roots(roots_file(log.path))) == 2
    assert len(verify_log(log.path, stamp_root=roots_file(log.path)).stamped_after) == 2
    # The feed runs as another user.
    assert all(file(log.path).stat().st_mode & 0o004 for file in (stamps_file, roots_file))


def test_the_daemon_trades_on_while_the_authority_hangs_and_then_stamps(tmp_path, authority):
    released = threading.Event()
    authority.answer = lambda query: released.wait(90) and authority.honestly(query)
    settings = {"url": authority.url, "root": authority.root, "pause_seconds": 0.05}
    with Rig(tmp_path, **{f"stamps__{key}": value for key, value in settings.items()}) as rig:
        rig.start()
        for close in sorted({setup.time for setup in rig.setups}):
            rig.step_to(close)
            if len(rig.records()) >= 2:
                break
        rig.until(lambda: authority.queries)
        assert (len(rig.records()) >= 2, stamped(rig.home)) == (True, [])
        released.set()
        rig.until(lambda: stamped(rig.home)[-1:] == [len(rig.records())])

    result = verify_log(rig.home.public_log, stamp_root=authority.root)
    assert (result.ok, len(result.stamped_after)) == (True, result.records)


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("{url: 'https://example.org/tsr'}", "set stamps.root"),
        ("{url: example.org, root: a.pem}", "whole address"),
        ("{url: 'https://me:word@example.org', root: a.pem}", "not kept secret"),
    ],
)
def test_an_unusable_authority_is_refused_in_the_settings(tmp_path, block, complaint):
    log = Log(tmp_path)
    log.configure(f"stamps: {block}")

    with pytest.raises(InputError, match=complaint):
        load_settings(log.home)
