import gzip
import hashlib
import json
import socket
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from kestrel.publiclog.verify import verify_log
from tests.loopback.model import Http
from tests.loopback.sources import LoopbackSources
from tests.support.command import kestrel
from tests.support.records import (
    HOSTILE,
    TAMPERING,
    Log,
    a_decision,
    edited,
    forged,
    resealed,
    varied,
)

DECISIONS = varied(6)


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path, DECISIONS)


@pytest.mark.parametrize("mode", ["paper", "replay"])
@pytest.mark.parametrize("name", TAMPERING)
def test_the_first_bad_record_is_named(tmp_path, name, mode):
    log, (tamper, kind, seq) = Log(tmp_path, DECISIONS, mode), TAMPERING[name]
    log.write(tamper(log.lines))

    fault = verify_log(log.path).fault

    assert (fault.kind, fault.seq) == (kind, seq)
    assert f"record {seq}" in fault.message


@pytest.mark.parametrize(("mode", "kind"), [("paper", "signature"), ("replay", "changed")])
def test_an_edit_with_a_fresh_hash_is_named(tmp_path, mode, kind):
    log = Log(tmp_path, DECISIONS, mode)
    lines = log.lines
    log.write([*lines[:2], forged(lines[2]), *lines[3:]])
    fault = verify_log(log.path).fault
    assert (fault.kind, fault.seq) == (kind, 3)

    log.write([*lines[:2], forged(lines[2]), *lines[2:]])
    fault = verify_log(log.path).fault
    assert (fault.kind, fault.seq) == ("added", 3)


@pytest.mark.parametrize("with_key", [True, False])
def test_stripped_signatures_are_caught_with_or_without_the_key(log, with_key):
    log.write([edited(line, sig=None) for line in log.lines])
    if not with_key:
        log.home.public_key.unlink()

    fault = verify_log(log.path).fault

    assert (fault.kind, fault.seq) == ("signature", 1)


def test_a_signed_log_cannot_be_passed_off_as_a_replay_to_one_who_has_the_key(log):
    log.write(list(resealed(log.records, sign=lambda _: None, mode="replay")))

    assert verify_log(log.path).fault.kind == "signature"


@pytest.mark.parametrize("damage", ["dropped", "signed again"])
def test_a_fault_is_named_at_its_own_record_and_not_the_next(log, damage):
    lines, record = log.lines, log.records[2]
    again = resealed([record], record["prev"], log.sign, reason="Hindsight.")
    log.write([*lines[:2], *(again if damage == "signed again" else ()), *lines[3:]])

    fault = verify_log(log.path).fault

    assert (fault.seq, damage in fault.message) == (3, True)


def test_a_pinned_key_catches_a_log_made_anew_with_another(log, tmp_path):
    other = Log(tmp_path / "other", DECISIONS)

    assert verify_log(other.path).ok
    assert verify_log(other.path, key=log.key.upper()).fault.kind == "signature"
    assert verify_log(log.path, key=log.home.public_key).signatures == "pinned"


def test_a_pinned_head_catches_a_cut_tail_and_a_rewrite_by_the_keys_owner(log):
    head, records = verify_log(log.path).head, log.records
    log.add(a_decision())
    assert verify_log(log.path, head=head).ok
    assert verify_log(log.path, head=head.partition(":")[2]).ok

    log.write(log.lines[:4])
    assert verify_log(log.path).ok
    fault = verify_log(log.path, head=head).fault
    assert (fault.kind, fault.seq) == ("cut", 5)

    log.write(resealed(records, sign=log.sign, reason="Hindsight."))
    assert verify_log(log.path).ok
    assert verify_log(log.path, head=head).fault.kind == "rewritten"
    assert verify_log(log.path, head=head.partition(":")[2]).fault.kind == "cut"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", " \n\n").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace(',"time"', '.0,"time"').encode(),
    ],
    ids=["CRLF and BOM", "UTF-16", "blank lines", "no last line break", "1.0 for 1"],
)
def test_a_copy_verifies_however_it_was_saved(log, saved):
    for path in (log.path, log.home.public_key):
        path.write_bytes(saved(path.read_text("utf-8")))

    result = verify_log(log.path)

    assert (result.ok, result.head, result.key) == (True, f"6:{log.head}", log.key)


def test_a_home_a_folder_an_archive_and_any_page_of_a_feed_lead_to_the_log(log):
    archive = log.home.logs / "old.jsonl.gz"
    archive.write_bytes(gzip.compress(log.path.read_bytes()))
    with log.served() as client:
        pages = ("", "/", "/?side=long", "/d/3.html", "/feed.atom", "/decisions.jsonl")
        addresses = [str(client.base_url).rstrip("/") + page for page in pages]
        for source in (log.home.root, log.home.logs, archive, *addresses):
            result = verify_log(source)
            assert (result.head, result.key) == (f"6:{log.head}", log.key), source
        wrong = kestrel("log", "verify", f"{addresses[0]}/elsewhere")
    assert (wrong.returncode, "answered 404" in wrong.stderr) == (2, True)


def test_a_host_that_answers_403_for_a_missing_key_stops_no_check(tmp_path):
    with LoopbackSources() as web:
        web.serve("/decisions.pub", Http(403))
        address = web.serve(
            "/decisions.jsonl", Log(tmp_path, DECISIONS, "replay").path.read_bytes()
        )
        result = verify_log(address)
    assert (result.ok, result.records, result.signatures) == (True, 6, "unsigned")


def test_the_command_says_how_much_it_checked(log, tmp_path):
    signed = kestrel("log", "verify", "--home", tmp_path)
    log.home.public_key.unlink()
    keyless = kestrel("log", "verify", log.path)
    replay = kestrel("log", "verify", Log(tmp_path / "out", DECISIONS, "replay").path)

    assert [done.returncode for done in (signed, keyless, replay)] == [0, 0, 0]
    assert f"--key {log.key}\n  --head 6:{log.head}" in signed.stdout
    assert "NOT checked" in keyless.stdout
    assert "not signed" in replay.stdout


def test_the_command_exits_1_on_a_fault(log):
    log.write(log.lines[:1] + log.lines[2:])

    said, dumped = (kestrel("log", "verify", log.path, *more) for more in ([], ["--json"]))

    assert (said.returncode, dumped.returncode) == (1, 1)
    assert "line 2: record 2 was dropped" in said.stdout
    assert json.loads(dumped.stdout)["fault"]["seq"] == 2


def test_what_cannot_be_checked_is_bad_input_and_not_a_verdict(log, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        nobody = f"http://127.0.0.1:{closed.getsockname()[1]}"
    (tmp_path / "page").write_text("<!DOCTYPE html><p>Kestrel")
    (tmp_path / "later").write_bytes(next(resealed(log.records, sign=log.sign, v=2)))

    for arguments, complaint in (
        ([tmp_path / "absent"], "cannot read"),
        ([nobody], "cannot read"),
        (["http://[::1"], "cannot read"),
        ([tmp_path / "page"], "web page"),
        ([tmp_path / "later"], "upgrade"),
        ([log.path, "--key", "abc"], "64 hex digits"),
        ([log.path, "--key", log.path], "not a public key"),
        ([log.path, "--head", "6"], "SEQ:HASH"),
    ):
        done = kestrel("log", "verify", *arguments)
        assert (done.returncode, complaint in done.stderr) == (2, True), done


def by_the_manual(lines, key):
    """A verifier written from the manual, with none of Kestrel's code and no rfc8785."""
    public, prev = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)), "0" * 64
    for seq, line in enumerate(lines, 1):
        record = json.loads(line)
        stated, signature = record.pop("hash"), record.pop("sig")
        canonical = json.dumps(record, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        digest = hashlib.sha256(canonical.encode()).digest()
        if (record["v"], record["seq"], record["prev"], stated) != (1, seq, prev, digest.hex()):
            return seq
        public.verify(bytes.fromhex(signature), digest)
        prev = stated
    return prev


def test_the_manual_is_enough_to_write_a_verifier(log):
    log.add(a_decision(HOSTILE), a_decision("🦅 \x7f\t\\ / é"))
    log.add(replace(a_decision(), approves=2))

    assert ["approves" in record for record in log.records] == [False] * 8 + [True]
    assert by_the_manual(log.lines, log.key) == log.head
    assert by_the_manual([*log.lines[:2], edited(log.lines[2], score=1)], log.key) == 3
