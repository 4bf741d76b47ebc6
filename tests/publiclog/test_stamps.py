import base64
import json
import re

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from kestrel.domain.times import DAY, MINUTE
from kestrel.publiclog.stamps import read_roots, stamp_line, stamps_file
from kestrel.publiclog.verify import verify_log
from kestrel.system.clock import wall_time
from tests.support.authority import Authority
from tests.support.command import kestrel
from tests.support.records import Log, a_decision, resealed


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def log(tmp_path, authority):
    """Records of 20, 10 and 2 minutes ago, stamped at the second and the third, and one more."""
    ago = [a_decision(time=wall_time() - minutes * MINUTE) for minutes in (20, 10, 2, 0)]
    log = Log(tmp_path / "home", ago[:2])
    authority.stamp(log)
    log.add(ago[2])
    authority.stamp(log)
    log.add(ago[3])
    return log


def reply_in(line):
    return base64.b64decode(json.loads(line)["reply"])


def test_each_record_is_dated_by_the_first_stamp_that_covers_it(log, authority):
    result = verify_log(log.path, stamp_root=authority.root)
    said = kestrel("log", "verify", log.path, "--stamp-root", authority.root, "--each").stdout

    assert (result.ok, [wait // 60 for wait in result.stamped_after]) == (True, [20, 10, 2])
    assert re.findall(r"record (\d): (\d+) min", said) == [("1", "20"), ("2", "10"), ("3", "2")]
    assert ("from record 4 on" in said, "LATE" in said) == (True, False)


def test_stamps_count_only_against_a_pinned_root_or_in_the_operators_own_home(log, authority):
    assert verify_log(log.path).stamped_after is None
    assert "stamps were NOT checked" in kestrel("log", "verify", log.path).stdout
    assert "stamped 3 records" in kestrel("log", "verify", "--home", log.home.root).stdout
    stamps_file(log.path).unlink()
    assert "stamp" not in kestrel("log", "verify", log.path).stdout
    assert "NO record" in kestrel("log", "verify", log.path, "--stamp-root", authority.root).stdout


def test_a_late_stamp_passes_and_is_pointed_out(tmp_path, authority):
    log = Log(tmp_path, [a_decision(time=wall_time() - ago) for ago in (3 * DAY, 0)])
    authority.stamp(log)

    done = kestrel("log", "verify", log.path, "--stamp-root", authority.root)

    assert done.returncode == 0
    assert "hindsight: 1 record.\n  record 1: 3 d" in done.stdout


def test_a_forged_stamp_is_named(log, authority, tmp_path):
    first, second = stamps_file(log.path).read_bytes().splitlines(keepends=True)
    head, reply = log.records[2]["hash"], reply_in(second)
    # The time that is signed, which alone is written with its century.
    backdated = re.sub(rb"(\x18\x0f)\d{4}", rb"\g<1>2001", reply, count=1)
    forgeries = {
        "a namesake of the authority": Authority(tmp_path / "a").line(3, head, "-chain root.pem"),
        "another head's": stamp_line(3, head, reply_in(first)),
        "backdated": stamp_line(3, head, backdated),
        "cut": stamp_line(3, head, reply[:200]),
        "empty": stamp_line(3, head, b""),
        "junk": b"hello \xff\n",
    }
    for name, forgery in forgeries.items():
        stamps_file(log.path).write_bytes(first + forgery)
        fault = verify_log(log.path, stamp_root=authority.root).fault
        assert (fault.kind, fault.seq) == ("stamp", 3), name

    stamps_file(log.path).write_bytes(second + first)
    done = kestrel("log", "verify", log.path, "--stamp-root", authority.root)
    assert (done.returncode, "record 2 is misplaced" in done.stdout) == (1, True)


def test_stamps_catch_a_rewrite_and_a_cut_by_the_keys_owner(log, authority):
    lines = log.lines
    for changed, kind, seq in (
        (list(resealed(log.records, sign=log.sign, reason="Hindsight.")), "rewritten", 2),
        (lines[:2], "cut", 3),
    ):
        log.write(changed)
        assert verify_log(log.path).ok
        fault = verify_log(log.path, stamp_root=authority.root).fault
        assert (fault.kind, fault.seq) == (kind, seq)


def test_a_stamp_that_is_still_being_written_is_no_fault(log, authority):
    stamps_file(log.path).write_bytes(stamps_file(log.path).read_bytes()[:-100])

    result = verify_log(log.path, stamp_root=authority.root)

    assert (result.ok, len(result.stamped_after)) == (True, 2)


def test_a_reply_verifies_with_its_certificates_in_either_order(log, authority):
    line = authority.line(log.seq, log.head, "-chain root.pem")
    one, other = (
        read_roots(authority.folder / name)[0].public_bytes(Encoding.DER)
        for name in ("signer.pem", "root.pem")
    )
    for order in (one + other, other + one):
        start = min(reply_in(line).index(one), reply_in(line).index(other))
        reply = reply_in(line)[:start] + order + reply_in(line)[start + len(order) :]
        stamps_file(log.path).write_bytes(stamp_line(log.seq, log.head, reply))
        assert len(verify_log(log.path, stamp_root=authority.root).stamped_after) == 4


def test_the_manual_is_enough_to_check_a_stamp_with_openssl(log, authority):
    line = stamps_file(log.path).read_bytes().splitlines()[0]
    (authority.folder / "head").write_text(f"2:{log.records[1]['hash']}")
    (authority.folder / "reply").write_bytes(reply_in(line))

    assert b"OK" in authority.openssl("ts -verify -data head -in reply -CAfile root.pem")


def test_a_root_is_read_as_authorities_publish_it_and_anything_else_is_bad_input(log, authority):
    root, pem = log.home.root / "root.crt", authority.root.read_text()
    der = read_roots(authority.root)[0].public_bytes(Encoding.DER)
    for content in (der, pem.replace("\n", "\r\n").encode("utf-8-sig")):
        root.write_bytes(content)
        assert verify_log(log.path, stamp_root=root).stamped_after
    for arguments, complaint in (
        (["--stamp-root", log.path], "not a certificate"),
        (["--stamp-root", log.home.root / "absent"], "cannot read"),
        (["--each"], "--stamp-root"),
    ):
        done = kestrel("log", "verify", log.path, *arguments)
        assert (done.returncode, complaint in done.stderr) == (2, True)
