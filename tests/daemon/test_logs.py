import logging
import os
import stat

from loguru import logger

from kestrel.daemon import logs
from kestrel.daemon.logs import logging_to
from kestrel.system.redaction import redactor

KEY = "k3y/with+odd=signs"
URLS = "tgram://123456789:AAHtelegramtoken0123/42\nmailtos://me:pw%21x@mail.invalid"
REDACT = redactor([KEY, URLS, "x"])


def logged(folder, capsys, write):
    """The file's text, and standard error's."""
    with logging_to(folder / "kestrel.log", REDACT):
        write()
    return (folder / "kestrel.log").read_text(), capsys.readouterr().err


def test_no_secret_reaches_either_log_by_any_road(tmp_path, capsys):
    def write():
        logger.info("plain {} and quoted k3y%2Fwith%2Bodd%3Dsigns, next", KEY)
        logger.info("GET /order?timestamp=1&signature=abc123def via http://bob:hunter2@proxy/")
        logging.getLogger("library").warning(
            "POST /bot123456789:AAHtelegramtoken0123 as %s", "pw!x"
        )
        try:
            unlisted = "held-in-a-" + "variable"
            raise ValueError(f"illegal header {KEY}" + unlisted[:0])
        except ValueError:
            logger.exception("failed")

    for text in logged(tmp_path, capsys, write):
        for secret in ("k3y", "abc123def", "hunter2", "AAHtelegram", "pw!x", "held-in-a-variable"):
            assert secret not in text
        assert "plain [secret] and quoted [secret], next" in text
        assert "library: POST" in text
        assert "ValueError: illegal header [secret]" in text


def test_outside_text_stays_text_on_one_line(tmp_path, capsys):
    reason = "<red>{extra}</b> 风险\x1b[2J\n2025-01-01 ERROR forged\u2028"
    for text in logged(tmp_path, capsys, lambda: logger.info("{}", reason)):
        (line,) = text.splitlines()
        assert line.endswith(r"<red>{extra}</b> 风险\x1b[2J\n2025-01-01 ERROR forged\u2028")


def test_the_journal_gets_a_priority_and_no_second_time(tmp_path, capsys, monkeypatch):
    stream = os.fstat(2)
    monkeypatch.setenv("JOURNAL_STREAM", f"{stream.st_dev}:{stream.st_ino}")
    _, journal = logged(tmp_path, capsys, lambda: (logger.error("bad"), logger.info("fine")))
    assert journal == "<3>bad\n<6>fine\n"


def test_files_rotate_stay_private_and_leave_the_public_log_alone(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logs, "FILE_BYTES", 200)
    folder = tmp_path / "{odd} name"
    folder.mkdir()
    (folder / "decisions.jsonl").touch()
    logged(folder, capsys, lambda: [logger.info("entry {} {}", n, "." * 100) for n in range(30)])
    files = list(folder.glob("kestrel*.log"))
    assert len(files) == logs.FILES_KEPT + 1
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert (folder / "decisions.jsonl").exists()
