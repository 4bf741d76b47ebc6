"""What the webhook answers, and what it keeps."""

import json
import socket
from contextlib import closing

import pytest

from kestrel.domain.errors import InputError
from kestrel.journal.database import Access, Database
from tests.support.daemon import Rig
from tests.support.signals import MINE, SECRET, SignalRig, list_strategies

CLOSE = {"secret": SECRET, "strategy": MINE, "symbol": "ONE", "action": "close"}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with SignalRig(tmp_path_factory.mktemp("home"), mode="paper") as rig:
        list_strategies(rig.home.rules, **{MINE: {}, "rare": {"max_per_hour": 1}})
        yield rig.start()


@pytest.mark.parametrize("secret", [None, "", SECRET[:-1], SECRET + "0", [SECRET], "密"])
def test_without_the_secret_nothing_is_stored(rig, secret):
    before = rig.signals()

    assert rig.post(json.dumps(CLOSE | {"secret": secret})).status_code == 401
    assert rig.post("{broken").status_code == 401

    assert len(rig.signals()) == len(before)
    rig.until_logged("whose secret is missing or wrong")
    rig.until_logged(told := f"A message of {MINE} was not followed: its `secret`")
    assert rig.log().count("whose secret is missing or wrong") == rig.log().count(told) == 1


@pytest.mark.parametrize(
    ("changes", "status", "reason"),
    [
        ({"action": "sell"}, 400, "malformed"),
        ({"strategy": "nobody"}, 422, "unknown_strategy"),
        ({"symbol": "OLD", "time": "2020-01-01T00:00:00Z"}, 422, "stale"),
        ({"action": "buy", "position": "long", "previous": "long"}, 200, "resize"),
    ],
)
def test_a_refusal_is_answered_and_can_be_looked_up(rig, changes, status, reason):
    answer = rig.post(json.dumps(CLOSE | changes))

    assert (answer.status_code, answer.json()["reason"]) == (status, reason)
    assert answer.json().items() <= rig.signals()[-1].items()


def test_a_strategy_past_its_rate_gets_a_429(rig):
    bodies = (json.dumps(CLOSE | {"strategy": "rare", "symbol": coin}) for coin in ("A", "B"))

    assert [rig.post(body).status_code for body in bodies] == [200, 429]


def test_a_form_is_taken_and_broken_json_with_the_secret_is_kept_for_the_operator(rig):
    assert rig.http.post(rig.url, data=CLOSE | {"id": "form"}).json()["status"] == "waiting"
    assert rig.post(json.dumps(CLOSE)[:-1] + ",}").status_code == 400
    assert "trailing comma" in rig.signals()[-1]["detail"]


@pytest.mark.parametrize("field", ["strategy", "symbol", "action", "id", "time"])
def test_the_secret_is_not_kept_wherever_it_was_pasted(rig, field):
    answer = rig.post(json.dumps(CLOSE | {field: SECRET}))

    assert SECRET not in (answer.text + json.dumps(rig.signals()) + rig.log()).lower()


@pytest.mark.parametrize(
    ("head", "status"),
    [
        ("POST /signal HTTP/1.1\r\nContent-Length: 4097", 413),
        ("POST /signal HTTP/1.1\r\nContent-Length: " + "9" * 5000, 400),
        ("POST /signal HTTP/1.1\r\nContent-Length: -1", 400),
        ("POST /other HTTP/1.1\r\nContent-Length: 5", 404),
        ("GET /signal HTTP/1.1", 405),
    ],
    ids=lambda value: str(value)[:46],
)
def test_it_answers_these_before_any_body_has_come(rig, head, status):
    with socket.create_connection(("127.0.0.1", rig.port)) as sender:
        sender.sendall(f"{head}\r\nHost: x\r\n\r\n".encode())

        assert int(sender.recv(100).split()[1]) == status


def test_a_sender_that_stalls_holds_up_no_other(rig):
    with socket.create_connection(("127.0.0.1", rig.port)) as stalled:
        stalled.sendall(b"POST /signal HTTP/1.1\r\nHost: x\r\nContent-Length: 50\r\n\r\n{")

        assert rig.send("ONE", "close", id="past")["status"] == "waiting"


def test_a_body_in_chunks_is_taken_up_to_the_limit(rig):
    body = json.dumps(CLOSE | {"id": "chunks"}).encode()

    assert rig.http.post(rig.url, content=iter([body[:9], body[9:]])).status_code == 200
    assert rig.http.post(rig.url, content=iter([body, b" " * 4096])).status_code == 413


@pytest.mark.parametrize("sent", [b"", b"POST /sig", b"POST /signal HTTP/1.1\r\nHost: x\r\n"])
def test_a_connection_that_sends_no_whole_request_is_closed(rig, monkeypatch, sent):
    monkeypatch.setattr("kestrel.web.server._PATIENCE_SECONDS", 0.1)
    with socket.create_connection(("127.0.0.1", rig.port), timeout=30) as sender:
        sender.sendall(sent)

        assert sender.recv(100) == b""


def test_what_could_not_be_stored_is_not_acknowledged(rig):
    with closing(Database(rig.home.journal, access=Access.WRITER)) as other, other.transaction():
        assert rig.post(json.dumps(CLOSE | {"id": "locked"})).status_code == 503

    assert rig.send("ONE", "close", id="locked")["status"] == "waiting"


def test_a_short_secret_stops_the_start_and_doctor_says_why(tmp_path):
    with SignalRig(tmp_path, webhook__secret="short") as rig:
        assert "KESTREL_WEBHOOK__SECRET needs 16" in rig.kestrel("doctor").stdout
        with pytest.raises(InputError, match="KESTREL_WEBHOOK__SECRET needs 16"):
            rig.start()


def test_a_port_that_is_taken_is_a_fault_and_stops_no_cycle(tmp_path):
    with socket.create_server(("127.0.0.2", 0)) as taken:
        port = taken.getsockname()[1]
        with Rig(
            tmp_path, webhook__host="127.0.0.2", webhook__port=port, webhook__secret=SECRET
        ) as rig:
            assert f"cannot listen on 127.0.0.2:{port}" in rig.kestrel("doctor").stdout
            rig.start().until_logged(f"cannot listen on 127.0.0.2:{port}")
            assert "rules/signals.yaml lists none" in rig.kestrel("doctor").stdout
