import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from kestrel.config.home import Home
from tests.loopback.venue import LoopbackVenue, steady
from tests.promises.make_home import HOMES
from tests.support.command import kestrel
from tests.support.trading import Site


def restored(file):
    (folder := file.with_name("restored")).mkdir()
    subprocess.run(["tar", "xzf", file, "-C", folder], check=True)
    return Home(folder)


def dump(journal):
    with closing(sqlite3.connect(journal)) as database:
        return sorted(database.iterdump())


async def test_a_backup_beside_the_daemon_restores_its_position_and_its_log(tmp_path):
    async with LoopbackVenue([steady("BTCUSDT", 100)]) as venue:
        venue.advance(3000)
        site, file = Site(tmp_path / "home", venue, mode="testnet"), tmp_path / "home.tgz"
        with site.home.settings_file.open("a") as settings:
            settings.write("context: {events: events.csv}\n")
        (site.home.root / "events.csv").write_text("time,name\n")
        (site.home.root / ".env").write_text("a secret")
        async with site.open() as opened:
            await opened.advance()
            await opened.buy("BTCUSDT")
            assert (await site.run("backup", file)).returncode == 0

        home = restored(file)
        assert {p.name for p in home.root.iterdir()} == {
            *("config", "rules", "logs", "state", "events.csv")
        }
        assert (file.stat().st_mode | home.state.stat().st_mode) & 0o077 == 0
        copy = Site(home.root, venue, mode="testnet")
        assert (await copy.run("doctor")).returncode == 0
        async with copy.open() as opened:
            assert [trade.plan.symbol for trade in opened.journal.live_trades()] == ["BTCUSDT"]
        assert home.public_log.read_bytes() == site.home.public_log.read_bytes() != b""


@pytest.fixture
def old(tmp_path):
    return Home(shutil.copytree(HOMES / "0.2.0", tmp_path / "old"))


def test_an_older_home_is_packed_as_it_is_though_its_rules_are_refused(old, tmp_path):
    before = dump(old.journal)
    assert kestrel("backup", tmp_path / "old.tgz", "--home", old.root).returncode == 0
    assert dump(restored(tmp_path / "old.tgz").journal) == dump(old.journal) == before


def test_broken_settings_and_a_link_to_nothing_stop_no_backup(old, tmp_path):
    old.settings_file.write_text("mode: [")
    (old.rules / ".#limits.yaml").symlink_to("nobody")
    done = kestrel("backup", tmp_path / "old.tgz", "--home", old.root)
    assert (done.returncode, "cannot be read" in done.stderr) == (0, True)
    home = restored(tmp_path / "old.tgz")
    assert home.signing_key.read_bytes() == old.signing_key.read_bytes()
    assert (home.rules / "limits.yaml").is_file()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("old/state/signing.key", "must be a new file"),
        ("nowhere/old.tgz", "a folder that exists"),
        ("old/rules/old.tgz", "is to be packed"),
        ("old.tgz", "there is no backup"),
    ],
)
def test_a_backup_that_cannot_be_made_says_why_and_leaves_nothing(old, tmp_path, name, said):
    old.journal.write_bytes(b"damaged" * 1000)
    before = {path: path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()}
    done = kestrel("backup", tmp_path / name, "--home", old.root)
    assert (done.returncode > 0, said in done.stderr) == (True, True)
    assert {path: path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()} == before
