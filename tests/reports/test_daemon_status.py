import re
from pathlib import Path

from kestrel.domain.times import SECOND
from kestrel.reports.daemon_status import DaemonStatus


def test_a_frozen_daemon_shows_as_hung_long_before_the_watchdog_ends_it():
    unit = (Path(__file__).parents[2] / "systemd/kestrel@.service").read_text()
    watchdog = int(re.search(r"WatchdogSec=(\d+)", unit)[1]) * SECOND
    status = DaemonStatus(pid=1, mode="live", started=0, written=0)
    assert [status.health(age) for age in (10 * SECOND, watchdog // 3)] == ["ok", "hung"]
