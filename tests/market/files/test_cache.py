import numpy as np
import pytest

from kestrel.domain.errors import InputError
from kestrel.market.files import cache
from kestrel.market.files.cache import cached_candles
from kestrel.market.files.candles import read_candles

ROWS = [f"{1735689600000 + 900000 * n},{n + 2},{n + 3},{n + 1},{n + 2.5},7" for n in range(4000)]


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: list((tmp_path / "cache").glob("kestrel/candles/*"))


def written(folder, rows=ROWS):
    path = folder / "BTCUSDT-15m.csv"
    path.write_text("\n".join(rows))
    return path


def plain(file):
    c = file.candles
    columns = np.array([c.time, c.open, c.high, c.low, c.close, c.volume]).tolist()
    return c.timeframe, c.time.dtype, file.rows, file.has_volume, file.outside_range, columns


def test_a_second_reading_is_the_same_and_parses_nothing(tmp_path, entries, monkeypatch):
    path = written(tmp_path, [*ROWS, ROWS[0]])
    first = cached_candles(path)
    monkeypatch.setattr(cache, "read_candles", None)

    assert plain(cached_candles(path)) == plain(first) == plain(read_candles(path))
    assert len(entries()) == 1


def test_an_edit_is_seen_though_the_size_is_the_same(tmp_path, entries):
    cached_candles(written(tmp_path))

    assert (
        cached_candles(written(tmp_path, [*ROWS[:-1], f"{ROWS[-1][:-1]}9"])).candles.volume[-1] == 9
    )
    with pytest.raises(InputError, match=":4000: "):
        cached_candles(written(tmp_path, [*ROWS[:-1], f"{ROWS[-1][:-1]}x"]))


def test_a_damaged_entry_is_made_again(tmp_path, entries, monkeypatch):
    path = written(tmp_path)
    first, (entry,) = cached_candles(path), entries()
    whole = entry.read_bytes()
    monkeypatch.setattr(cache, "read_candles", lambda _: first)
    flipped = [
        whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]
        for at in (*range(0, 200, 3), 9000, len(whole) - 1)
    ]

    for damaged in (b"", bytes(40), whole[:9000], whole[:-48], *flipped):
        entry.write_bytes(damaged)
        assert cached_candles(path) is first
        assert entry.read_bytes() == whole


def test_a_relative_cache_folder_is_not_made_where_the_command_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")

    cached_candles(written(tmp_path))

    assert [found.parts[-3] for found in tmp_path.rglob("candles")] == [".cache"]


def test_it_does_without_a_folder_and_keeps_within_its_size(tmp_path, entries, monkeypatch):
    (tmp_path / "cache").touch()
    assert len(cached_candles(written(tmp_path)).candles) == 4000
    (tmp_path / "cache").unlink()
    monkeypatch.setattr(cache, "MOST_BYTES", 450_000)

    for skipped in range(4):
        cached_candles(written(tmp_path, ROWS[skipped:]))

    assert len(entries()) == 2
