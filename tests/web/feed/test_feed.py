import json
import re
import signal
import socket
import subprocess
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice

import feedparser
import httpx
import pytest

from kestrel.domain.ruling import Action, Advice, Cause, Outcome
from kestrel.domain.times import DAY
from kestrel.web.feed.wording import OUTCOMES, plain_text
from tests.support.builders import T0
from tests.support.command import KESTREL, kestrel
from tests.support.records import HOSTILE, Log, a_decision, events, resealed, varied

HTML = {"Accept": "text/html"}


@pytest.fixture(scope="module")
def feed(tmp_path_factory):
    log = Log(tmp_path_factory.mktemp("home"), varied(70))
    with log.served() as client:
        yield log, client


def seqs(client, address):
    return [record["seq"] for record in client.get(address).json()["records"]]


@pytest.mark.parametrize("start", ["", "?after=0", "?limit=7&symbol=ETHUSDT"])
def test_following_next_gives_each_record_once_as_the_log_has_it(feed, start):
    (log, client), address, seen = feed, f"decisions.json{start}", []
    while address:
        page = client.get(address).json()
        seen, address = seen + page["records"], page["next"]

    wanted = [r for r in log.records if "symbol" not in start or r["symbol"] == "ETHUSDT"]
    assert seen == (wanted if "after" in start else wanted[::-1])
    assert (page["total"], page["head"]) == (len(wanted), f"70:{log.head}")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("outcome=vetoed", [5, 1]),
        ("ruling=veto", [5, 1]),
        ("rule=flinch", [6, 2]),
        ("rule=relaxed&symbol=eth/usdt", [8, 4]),
        ("side=SHORT&playbook=trend_pullback", [7, 3]),
        ("side=short&outcome=vetoed", []),
        ("symbol=DOGE", []),
        ("after=6&side=", [7, 8]),
    ],
)
def test_filters_combine(feed, query, expected):
    assert seqs(feed[1], f"decisions.json?before=9&{query}") == expected


@pytest.mark.parametrize(
    "query",
    ["outcome=won", "limit=0", "limit=501", "before=-1", "after=1e3", "sybmol=X", "symbol=<b>",
     "side=long&side=short"],
)  # fmt: skip
def test_a_bad_query_is_explained(feed, query):
    reply = feed[1].get(f"decisions.json?{query}")

    assert reply.status_code == 400
    assert query.split("=")[0] in reply.json()["error"] or "USDT" in reply.json()["error"]


def test_a_visitor_gets_a_page_for_a_mistake_and_a_shared_link_still_works(feed):
    client = feed[1]

    assert client.get("?utm_source=friend").status_code == 200
    assert "No decision fits" in client.get("?before=0").text
    assert "&lt;b&gt;" in client.get("?side=<b>", headers=HTML).text
    for missing in ("d/0.html", "d/71", "a/b/c", "static/absent", "state/signing.key"):
        reply = client.get(missing, headers=HTML)
        assert (reply.status_code, "Nothing here" in reply.text) == (404, True)


def test_the_feed_only_reads(feed):
    assert {feed[1].request(verb, "/").status_code for verb in ("POST", "PUT", "DELETE")} == {405}
    assert feed[1].head("events").status_code == 200


def test_the_log_is_served_byte_for_byte_and_can_be_resumed(feed):
    log, client = feed

    assert client.get("decisions.jsonl").content == log.path.read_bytes()
    assert client.get("decisions.jsonl?after=68").content == b"".join(log.lines[68:])
    assert client.get("decisions.jsonl?after=999").content == b""


def test_the_latest_day_counts_its_own_rulings_only(tmp_path):
    failed = a_decision(advice=Advice("model", cause=Cause.INVALID), time=T0 + DAY)
    switch = a_decision(action=Action.SWITCH, time=T0 + DAY)
    with Log(tmp_path, [*varied(4, T0 - 1000, 1000), failed, switch]).served() as client:
        page, single = client.get("/").text, client.get("d/5").text

    for count in ("2</b> proceed", "0</b> veto", "1</b> switch", "1</b> no ruling"):
        assert count in page
    assert "preferred SOLUSDT" in page
    assert "Gave no ruling" in single


def test_the_chart_follows_a_log_that_grows_or_is_edited_after_a_visit(tmp_path):
    *earlier, later = varied(4)
    log = Log(tmp_path, earlier)
    with log.served() as client:
        assert "over the last 3 decisions" in client.get("").text
        log.add(later)
        assert "over the last 4 decisions" in client.get("").text
        log.write([line.replace(b"ETHUSDT", b"EDITEDUSDT") for line in log.lines])
        assert "ETH" not in client.get("").text


def test_every_outcome_has_its_words():
    assert set(OUTCOMES) == set(Outcome)


def test_a_feed_reader_reads_the_atom_and_a_hostile_reason_stays_text(tmp_path):
    log = Log(tmp_path, [*varied(2), a_decision(HOSTILE)])
    with log.served() as client:
        atom = feedparser.parse(client.get("feed.atom").content)
        vetoes = feedparser.parse(client.get("feed.atom?outcome=vetoed").content)

    assert (atom.bozo, atom.version) == (False, "atom10")
    hostile, chinese, _ = atom.entries
    on_one_line = plain_text(HOSTILE.replace("\r\n", " ").replace("\n", " "))
    assert (hostile.summary, hostile.summary_detail.type) == (on_one_line, "text/plain")
    assert "&lt;img" in hostile.content[0].value
    assert "<img" not in hostile.content[0].value
    assert "但风险不小" in chinese.summary
    assert "F-072" in chinese.content[0].value
    assert [entry.title for entry in vetoes.entries] == ["Vetoed: BTCUSDT long"]


def test_events_bring_each_new_record_whole_and_resume_after_the_last_seen(tmp_path):
    log = Log(tmp_path, varied(2))
    with log.served() as client:
        with client.stream("GET", "events") as reply:
            log.add(a_decision(HOSTILE), *varied(2))
            assert list(islice(events(reply), 3)) == [(r["seq"], r) for r in log.records[2:]]
        with client.stream("GET", "events?rule=flinch", headers={"Last-Event-ID": "2"}) as reply:
            assert [seq for seq, _ in islice(events(reply), 2)] == [3, 5]


def test_atoms_links_keep_a_path_prefix_that_only_the_reader_knows(feed):
    address = "https://example.org/kestrel/feed.atom"
    headers = {"content-location": address, "content-type": "application/atom+xml"}

    atom = feedparser.parse(feed[1].get("feed.atom").content, response_headers=headers)

    assert [link.href for link in atom.feed.links] == ["https://example.org/kestrel/", address]
    assert atom.entries[0].link == "https://example.org/kestrel/d/70.html"


def test_followers_who_come_at_once_are_held_to_the_limit_and_pages_still_answer(tmp_path):
    with Log(tmp_path).served() as client:
        with ExitStack() as crowd:
            place = client.base_url.host, client.base_url.port
            lines = [crowd.enter_context(socket.create_connection(place, 60)) for _ in range(500)]
            for line in lines:
                line.sendall(b"GET /events HTTP/1.1\r\nHost: feed\r\n\r\n")
            answers = Counter(line.recv(12)[-3:] for line in lines)
            assert answers == {b"200": 400, b"503": 100}
            assert client.get("/").status_code == 200
        assert any(client.head("events").status_code == 200 for _ in range(10_000))


@pytest.mark.parametrize("damage", ["dropped", "signed again"])
def test_the_command_that_the_page_prints_fails_at_the_damaged_record(tmp_path, damage):
    log = Log(tmp_path, varied(27))
    lines, record = log.lines, log.records[17]
    again = resealed([record], record["prev"], log.sign, reason="Hindsight.")
    with log.served() as client:
        log.write([*lines[:17], *(again if damage == "signed again" else ()), *lines[18:]])
        pins = re.search(r"--key \w+ \\\s+--head [\w:]+", client.get("/").text)[0]

        done = kestrel("log", "verify", client.base_url, *pins.replace("\\", "").split())

    assert done.returncode == 1
    assert re.search(f"record 18 was [a-z ]*{damage}", done.stdout)


def test_the_feed_follows_a_log_that_is_absent_torn_damaged_and_replaced(tmp_path):
    log = Log(tmp_path, varied(3))
    lines = log.lines
    log.path.unlink()
    with log.served() as client:
        assert "Still hovering" in client.get("/").text
        assert not feedparser.parse(client.get("feed.atom").content).bozo

        log.write([*lines[:2], lines[2][:-1]])
        assert (seqs(client, "decisions.json"), log.warnings) == ([2, 1], [])

        log.write([lines[0], lines[2]])
        assert seqs(client, "decisions.json") == [1]
        assert "The log is damaged" in client.get("/").text
        assert ["after record 1" in warning for warning in log.warnings] == [True]

        log.write([b"\xef\xbb\xbf", *(line[:-1] + b"\r\n\r\n" for line in lines)])
        assert seqs(client, "decisions.json") == [3, 2, 1]

        Log(tmp_path / "other", varied(4, step=1000)).path.replace(log.path)
        assert client.get("decisions.json?after=0").json()["records"] == log.records


def test_a_permanent_link_checks_its_own_record(tmp_path):
    log = Log(tmp_path, varied(2))
    log.write([log.lines[0].replace(b"late", b"soon"), log.lines[1]])
    with log.served() as client:
        assert "does not verify" in client.get("d/1.html").text
        assert "signature match" in client.get("d/2.html").text


def test_the_process_needs_no_secret_and_no_state_writes_nothing_and_stops_cleanly(tmp_path):
    log = Log(tmp_path / "home", varied(2))
    log.configure("mode: live\nadvisor: {provider: anthropic}\nfeed: {port: 0, title: Falcon}\n")
    log.home.state.rename(tmp_path / "elsewhere")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    command = [*KESTREL, "feed", "--home", log.home.root]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            address = run.stdout.readline().split()[-1]
            assert address.startswith("http://127.0.0.1:")
            assert "Falcon" in httpx.get(address, timeout=60).text
            with httpx.stream("GET", f"{address}events?after=1", timeout=60) as reply:
                run.send_signal(signal.SIGTERM)
                assert [data for _, data in events(reply)] in ([], [json.loads(log.lines[1])])
            assert (run.wait(60), run.stderr.read()) == (0, "")
        finally:
            run.kill()
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_taken_port_is_bad_input(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = kestrel("feed", "--port", taken.getsockname()[1], "--home", tmp_path)

    assert (done.returncode, "feed.port" in done.stderr) == (2, True)


def test_the_latest_day_counts_as_shrunk_only_what_was_let_through(tmp_path):
    blocked = replace(a_decision("Risky."), outcome=Outcome.BLOCKED)
    unruled = a_decision(advice=Advice("model", cause=Cause.UNREACHABLE))
    log = Log(tmp_path, [a_decision("Risky.", time=T0 - 2 * DAY), blocked, unruled, *varied(3)])

    with log.served() as client:
        page = client.get("/").text

    assert "Of 5 setups, the rules let 2 through and shrank 1 for" in page
    for count in ("3</b> proceed", "1</b> veto", "0</b> switch", "1</b> no ruling"):
        assert count in page
