import gzip

import pytest

from kestrel.context.files import read_notes, read_open_interest
from kestrel.domain.context import make_note
from kestrel.domain.errors import InputError
from kestrel.domain.times import DAY, HOUR
from kestrel.market.open_interest import change_pct
from tests.support.builders import T0

HEADER = "received,expires,symbol,source,text\n"


def test_the_files_are_optional_and_a_memo_is_left_alone(tmp_path):
    (tmp_path / "notes.md").write_text("Downloaded in March.")
    assert (read_notes(tmp_path).active("BTCUSDT", T0), read_open_interest(tmp_path)) == ([], {})


def test_notes_come_from_csv_and_jsonl_and_are_never_seen_early(tmp_path):
    rows = f'\ufeff{HEADER}2025-03-03T01:00:00Z,1h,sol,wire,"被盗, again"\n'
    (tmp_path / "notes.csv.gz").write_bytes(gzip.compress(rows.encode()))
    line = (
        f'{{"time": {T0}, "expires": "2025-03-04", "symbol": null, "source": "a", "text": "calm"}}'
    )
    (tmp_path / "notes.jsonl").write_text(f"{line}\n\n")
    notes = read_notes(tmp_path)
    times = (T0 - 1, T0 + HOUR - 1, T0 + HOUR, T0 + 2 * HOUR, T0 + DAY)
    seen = [[note.kind for note in notes.active("SOLUSDT", time)] for time in times]
    assert seen == [[], ["news"], ["hack", "news"], ["news"], []]


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("Notes.CSV", HEADER + "2025-03-02,1d,SOL,wire,被盗\n  \n,,,,\n", "utf-8"),
        ("notes-march.csv", "My notes\r\n" + HEADER + "2025-03-02,1d,SOL,wire,被盗,\r\n", "utf-8"),
        (
            "notes.csv",
            "Received (UTC+8);Expires;Symbol;Source;Text\n"
            "03.03.2025 08:00;04.03.2025 08:00;SOL;wire;被盗\n",
            "utf-8-sig",
        ),
        ("notes.csv", (HEADER + "45718,45719,SOL,wire,被盗").replace(",", "\t"), "utf-16"),
    ],
)
def test_notes_are_read_as_a_spreadsheet_saves_them(tmp_path, name, content, encoding):
    (tmp_path / name).write_bytes(content.encode(encoding))
    assert read_notes(tmp_path).notes == [make_note(T0, T0 + DAY, "SOL", "wire", "被盗", "hack")]


def test_a_note_that_begins_with_a_hash_is_no_comment(tmp_path):
    (tmp_path / "notes.csv").write_text("text,received,expires,source\n#SOL up,2025-03-03,1d,a")
    assert [note.text for note in read_notes(tmp_path).notes] == ["#SOL up"]


def test_notes_in_another_encoding_are_refused_rather_than_garbled(tmp_path):
    (tmp_path / "notes.csv").write_bytes(f"{HEADER}2025-03-02,1d,SOL,wire,被盗".encode("gbk"))
    with pytest.raises(InputError, match="UTF-8"):
        read_notes(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("notes.csv", HEADER + "2025-03-03,,BTC,wire,text", r"notes.csv:2: `expires` is missing"),
        ("notes.csv", HEADER + "yesterday,1h,BTC,wire,text", r":2: 'yesterday' is not a time"),
        ("notes.csv", HEADER + "2025-03-03,1h,BTC,wire,one, two", r":2: it has 6 cells where"),
        ("notes.csv", HEADER + "03/04/2025,1h,BTC,wire,text", r":2: .* day or the month first"),
        ("notes.csv", HEADER + "2025-03-03,1w,BTC,wire,text", r":2: '1w' is not a length of time"),
        ("notes.csv", "date,time,text,source\n2025-03-03,10:00,a,b", r":2: two columns mean"),
        ("notes.csv", HEADER + '2025-03-03,1h,,a,"b\n2025-03-04,1h,,c,d', r":2: .* in quotes"),
        ("notes.csv", "2025-03-03,1h,BTC,wire,text", r":1: no header"),
        ("notes.jsonl", '\n{"symbl": "BTC"}', r":2: 'symbl' is not part of a note"),
        ("notes.jsonl", "[]", ":1: each line must be one JSON object"),
        ("notes.jsonl", "{", "notes.jsonl:1: "),
        ("notes.jsonl.gz", "plain", "cannot be read"),
        ("notes.yaml", "", "save it as"),
    ],
)
def test_a_bad_notes_file_is_named_with_its_line(tmp_path, name, content, told):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=told):
        read_notes(tmp_path)


@pytest.mark.parametrize("name", ["BTCUSDT-open-interest.csv", "btc_Open_Interest_2025.csv"])
def test_open_interest_is_read_by_symbol_and_must_be_levels(tmp_path, name):
    path = tmp_path / name
    (tmp_path / f"._{name}").write_bytes(b"\0 what macOS leaves beside it")
    path.write_text(f"timestamp,open_interest\n{T0},110\n{T0 - DAY},100\n")
    assert change_pct(read_open_interest(tmp_path)["BTCUSDT"], T0 + HOUR) == 10
    path.write_text(f"timestamp,open_interest\n{T0},-3\n")
    with pytest.raises(InputError, match="give levels"):
        read_open_interest(tmp_path)
