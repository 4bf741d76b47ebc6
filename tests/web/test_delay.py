import pytest

from kestrel.domain.times import HOUR
from kestrel.journal.verify import verify_log
from kestrel.runtime.publishing import open_index
from kestrel.web.delay import effective_delay
from kestrel.web.settings import FeedSettings
from tests.support.builders import T0
from tests.support.command import kestrel
from tests.support.records import Log, a_decision, events, varied

ROUTES = (
    "/", "?symbol=SECRETUSDT", "?before=99", "d/4.html", "d/5.html", "decisions.json",
    "decisions.json?rule=relaxed", "decisions.json?after=4", "decisions.jsonl",
    "decisions.jsonl?after=4", "feed.atom",
)  # fmt: skip


def shown(index):
    index.refresh()
    return len(index)


@pytest.mark.parametrize(
    ("delay", "mode", "hours"),
    [(None, "live", 48), (None, "unheard of", 48), (None, "paper", 0), (None, "testnet", 0),
     (0, "live", 0), ("2h", "paper", 2), ("3d", "live", 72)],
)  # fmt: skip
def test_the_delay_is_the_setting_or_else_the_holding_time_where_live(delay, mode, hours):
    assert effective_delay(FeedSettings(delay=delay), mode, 48) == hours * HOUR


@pytest.mark.parametrize("setting", ["delay: 48", "delay: -1h", "delay: no", "url: example.org"])
def test_an_unclear_setting_is_refused(tmp_path, setting):
    log = Log(tmp_path)
    log.configure(f"feed:\n  {setting}\n")

    done = kestrel("log", "export", tmp_path / "site", "--home", tmp_path)

    assert (done.returncode, "kestrel.yaml:2" in done.stderr) == (2, True)


def test_no_route_changes_by_a_byte_until_a_live_record_is_due(tmp_path):
    """The feed's own settings say paper, as they do without the daemon's environment."""
    log = Log(tmp_path, varied(4), "live").with_rules()
    log.now = T0 + 49 * HOUR - 1
    with log.served() as client:

        def everything():
            replies = (client.get(route) for route in ROUTES)
            return [(r.status_code, r.content, {**r.headers, "date": ""}) for r in replies]

        before = everything()
        log.add(a_decision("Secret risk.", symbol="SECRETUSDT", streak=20, time=T0 + HOUR))
        assert everything() == before
        with client.stream("GET", "events?after=3") as reply:
            stream = events(reply)
            assert next(stream)[0] == 4
            log.now += 1
            assert next(stream)[0] == 5
        assert all(now != then for now, then in zip(everything(), before, strict=True))
        assert "shown 48 hours late" in client.get("/").text


def test_a_late_record_with_an_early_time_waits_so_that_the_chain_stays_whole(tmp_path):
    log = Log(tmp_path, [a_decision(time=T0 + hours * HOUR) for hours in (0, 5, 1, 6)])
    log.configure("feed: {delay: 1h}")
    with log.served() as client:
        for hours, count in ((0, 0), (2, 1), (6, 3), (7, 4)):
            log.now = T0 + hours * HOUR
            result = verify_log(str(client.base_url))
            assert (result.ok, result.records) == (True, count)
            assert client.get("/").status_code == 200


def test_with_no_delay_a_slow_clock_holds_nothing_back(tmp_path):
    log = Log(tmp_path, varied(2))

    assert shown(open_index(log.home, print, now=lambda: 0)) == 2


def test_live_records_are_held_back_where_the_holding_time_is_not_known(tmp_path):
    log = Log(tmp_path, varied(2), "live")
    index = open_index(log.home, log.warnings.append)

    assert (shown(index), shown(index)) == (0, 0)
    assert ["set feed.delay" in warning for warning in log.warnings] == [True]
    log.configure("feed: {delay: 1h}")
    assert shown(index) == 2


def test_an_edit_of_the_holding_time_can_only_lengthen_a_running_feeds_delay(tmp_path):
    log = Log(tmp_path, varied(1), "live").with_rules()
    index = open_index(log.home, log.warnings.append, now=lambda: log.now)
    limits = log.home.rules / "limits.yaml"
    shipped, log.now = limits.read_text(), T0 + 95 * HOUR

    for hours in ("96", "1", "soon"):
        limits.write_text(shipped.replace("holding_hours: 48", f"holding_hours: {hours}"))
        assert shown(index) == 0

    assert ["last good" in warning for warning in log.warnings] == [True]
    log.now += HOUR
    assert shown(index) == 1
