import pytest

from kestrel.domain.times import HOUR, MINUTE
from kestrel.publiclog.stamps import stamps_file
from kestrel.publiclog.verify import verify_log
from kestrel.system.clock import wall_time
from tests.support.authority import Authority
from tests.support.command import kestrel
from tests.support.records import Log, a_decision


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def log(tmp_path, authority):
    """Two records under one stamp, the first of them late, and a third under another."""
    now = wall_time()
    times = (now - 4 * HOUR - 30 * MINUTE, now - 30 * MINUTE)
    log = Log(tmp_path / "home", [a_decision(time=time) for time in times])
    authority.stamp(log)
    log.add(a_decision(time=now))
    authority.stamp(log)
    log.now = now
    return log


def test_a_records_page_says_how_soon_it_was_stamped(log):
    log.add(a_decision())
    with log.served() as client:
        late, timely, unstamped = (client.get(f"d/{seq}").text for seq in (1, 2, 4))

    assert "Stamped <b>5 hours</b> after its time" in late
    assert ("That is late" in late, "That is late" in timely) == (True, False)
    assert "minutes</b> after its time" in timely
    assert "up to No. 2 existed, says “Loopback Root”" in timely
    assert "only the operator vouches" in unstamped


def test_a_forged_stamp_dates_nothing(log, authority, tmp_path):
    stamps_file(log.path).write_bytes(Authority(tmp_path / "forger").line(log.seq, log.head))
    with log.served() as client:
        assert "Its stamp does not verify" in client.get("d/3").text
        assert verify_log(str(client.base_url), stamp_root=authority.root).fault.kind == "stamp"


def test_stamps_are_published_behind_the_delay_by_a_feed_and_an_export(log, authority, tmp_path):
    site, lines = tmp_path / "site", stamps_file(log.path).read_bytes().splitlines(keepends=True)
    with log.served() as client:
        for delay, stamps, stamped in (("0", 2, 3), ("20m", 1, 2), ("2h", 0, 0)):
            log.configure(f"feed: {{delay: {delay}}}")
            kestrel("log", "export", site, "--home", log.home.root)

            served, exported = client.get("decisions.stamps"), site / "decisions.stamps"
            if stamps:
                assert served.content == exported.read_bytes() == b"".join(lines[:stamps])
            else:
                assert (served.status_code, exported.exists()) == (404, False)
            for source in (str(client.base_url), site):
                result = verify_log(source, stamp_root=authority.root)
                assert (result.ok, len(result.stamped_after)) == (True, stamped)
