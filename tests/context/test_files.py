import gzip

import numpy as np
import pytest

from kestrel.context.coins import CoinFinder
from kestrel.context.files import read_context, read_listing
from kestrel.domain.context import Headline
from kestrel.domain.errors import InputError
from kestrel.domain.facts import Event
from kestrel.domain.times import MINUTE, parse_time

T = parse_time("2024-03-01")


def read(folder, name, text):
    content = text.encode()
    (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return read_context(folder, CoinFinder([]), required=True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("news.csv", "published,source,title,coins\n2024-03-01T00:00:00Z,Wire,A vote,SOL\n"),
        (
            "news-2024.csv.gz",
            "Title;URL;Source;Date;Symbol\nA vote;x;Wire;01.03.2024 00:00;sol/usdt\n",
        ),
        (
            "news.jsonl",
            '{"time": 1709251200, "source": "Wire", "title": "A vote", "coins": ["SOL"]}',
        ),
    ],
)
def test_a_headline_is_seen_five_minutes_after_it_was_published(tmp_path, name, text):
    seen = read(tmp_path, name, text).headlines(0, 2 * T)
    assert seen == [Headline("A vote", "Wire", T, T + 5 * MINUTE, ("SOL",))]


@pytest.mark.parametrize(
    "row", ["2024-02-29,flow,-1.5,SOL", '2024-03-01 00:00,Flow,"(1,5%)",SOLUSDT']
)
def test_a_facts_value_is_read_as_written(tmp_path, row):
    seen = read(tmp_path, "facts.csv", f"time,name,value,symbol\n{row}\n")
    assert seen.timeline("flow", "SOL", T, T).at(np.array([T])).item() == -1.5


def test_an_event_is_known_ahead(tmp_path):
    (entry,) = read(tmp_path, "events.csv", "time,name\n2024-03-01 08:00+08:00,Fed\n").calendar()
    assert (entry.event, entry.first_seen) == (Event(T, "Fed"), 0)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("news.csv", "published,source,title\nsoon,a,b\n", r"news.csv:2: 'soon' is not a time"),
        ("news.csv", "published,source,title\n2024-03-01,a,\n", "news.csv:2: the title is empty"),
        ("news.csv", "published,source\n2024-03-01,a\n", "no title column"),
        ("news.xlsx", "", "save it as .csv"),
        ("facts.csv", "time,name,value\n2024-03-01,x,high\n", "facts.csv:2: the value is 'high'"),
        (
            "facts.csv",
            "time,name,value\n2024-03-01,rsi,1\n",
            "facts.csv:2: the name 'rsi' is taken",
        ),
        ("facts.csv", "time,name,value,asset\n2024-03-01,x,1,SOL\n", "'asset' is not part of"),
        ("events.csv", "time,name\n2024-03-01,\n", "events.csv:2: the name is empty"),
        ("other.csv", "", "holds no news.csv"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, text)


def test_a_listing_has_one_column(tmp_path):
    (tmp_path / "listing.csv").write_text("Coin,\nondo,\n1000PEPEUSDT,\n")
    assert read_listing(tmp_path) == {"ONDO": (), "PEPE": ()}
    (tmp_path / "listing.csv").write_text("coin,name\nFERN,Fernloan\n")
    assert read_listing(tmp_path, {"FERN": ["Fern Labs"]}) == {"FERN": ("Fern Labs", "Fernloan")}


@pytest.mark.parametrize("more", ["remarks", "symbol,checked_by"])
def test_a_facts_file_may_have_columns_of_the_operators_own(tmp_path, more):
    cells = "," * more.count(",") + "x"
    seen = read(tmp_path, "facts.csv", f"time,name,value,{more}\n2024-03-01,flow,2,{cells}\n")
    assert seen.timeline("flow", "", 0, 2 * T).value.tolist() == [2]


@pytest.mark.parametrize("more", ["asset,source", "symbol,expiry", "symbol,ttl"])
def test_but_none_that_may_be_its_symbol_or_its_expiry(tmp_path, more):
    with pytest.raises(InputError, match="is not part of a fact"):
        read(tmp_path, "facts.csv", f"time,name,value,{more}\n2024-03-01,flow,2,SOL,1h\n")
