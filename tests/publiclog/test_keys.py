import shutil

import pytest

from kestrel.domain.errors import InputError
from kestrel.publiclog.keys import load_signer
from kestrel.publiclog.verify import verify_log
from tests.support.records import Log, a_decision, varied


def load(home):
    return load_signer(home.signing_key, home.public_key)


def test_the_key_is_made_once_and_only_its_owner_can_read_it(tmp_path):
    log = Log(tmp_path, varied(1))

    assert load(log.home)(log.head) == log.records[0]["sig"]
    assert log.home.signing_key.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("private_was_stored", [False, True])
def test_a_crash_while_the_key_was_made_does_no_harm(tmp_path, private_was_stored):
    log = Log(tmp_path)
    log.home.public_key.rename(log.home.logs / ".decisions.pub.partial")
    if not private_was_stored:
        log.home.signing_key.unlink()
        (log.home.state / ".signing.key.partial").write_text("3fa")

    log.sign = load(log.home)
    log.add(a_decision())

    result = verify_log(log.path)
    assert (result.ok, result.signatures) == (True, "unpinned")
    assert (result.key == log.key) is private_was_stored
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("content", [None, "", "ab" * 32])
def test_the_public_half_is_restored_where_the_log_proves_the_key(tmp_path, content):
    log = Log(tmp_path, varied(1))
    log.home.public_key.unlink()
    if content is not None:
        log.home.public_key.write_text(content)

    load(log.home)

    assert log.home.public_key.read_text().strip() == log.key


@pytest.mark.parametrize("gone", [None, "public_key", "public_log"])
@pytest.mark.parametrize(
    ("private", "complaint"),
    [(None, "is missing"), (b"ab" * 32, "is not the key"), (b"", "damaged"), (b"\xff", "damaged")],
)
def test_a_lost_or_foreign_key_never_takes_over_a_log(tmp_path, gone, private, complaint):
    home = Log(tmp_path, varied(1)).home
    home.signing_key.unlink()
    if private is not None:
        home.signing_key.write_bytes(private)
    if gone:
        getattr(home, gone).unlink()
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}

    with pytest.raises(InputError, match=f"{complaint}.*Restore"):
        load(home)

    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


def test_a_key_restored_without_the_logs_folder_is_published_again(tmp_path):
    log = Log(tmp_path, varied(1))
    key = log.key
    shutil.rmtree(log.home.logs)

    load(log.home)

    assert log.home.public_key.read_text().strip() == key
