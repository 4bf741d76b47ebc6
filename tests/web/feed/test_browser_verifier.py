"""The page's button against `kestrel log verify`, given the key and head that the page prints."""

import json
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from kestrel.domain.setup import Gate
from tests.support.command import kestrel
from tests.support.records import (
    HOSTILE,
    TAMPERING,
    Log,
    a_decision,
    edited,
    forged,
    hosted,
    resealed,
    varied,
)

DECISIONS = [
    *varied(3),
    a_decision(HOSTILE),
    a_decision('🦅 \x7f\t\\ / é "key": 1'),
    replace(a_decision(), approves=2),
]
PASS = ("ok", 6)


def pressed(page):
    """The kind of result, and the faulty record or else the count."""
    return page.evaluate("""async () => {
        await byId("check").onclick();
        const number = document.querySelector("#verdict > :not([hidden]) var");
        return [byId("verdict").dataset.result, Number(number?.textContent ?? 0)];
    }""")


def both(page, site):
    pins = page.evaluate("localStorage.clear(), byId('independent').querySelector('pre').innerText")
    _, _, _, address, *options = pins.replace("\\", "").split()
    assert address == site
    said = json.loads(kestrel("log", "verify", address, *options, "--json").stdout)
    command = (said["fault"]["kind"], said["fault"]["seq"]) if said["fault"] else None
    return tuple(pressed(page)), command or ("ok", said["records"])


def copies(log):
    """By name: the lines of a log, and what a verifier with its key and head must make of them."""
    lines, records, signed = log.lines, log.records, log.key is not None
    text = b"".join(lines).decode()
    again = resealed([records[2]], records[2]["prev"], log.sign, reason="Hindsight.")
    cases = {name: (tamper(lines), (kind, seq)) for name, (tamper, kind, seq) in TAMPERING.items()}
    cases |= {
        "honest": (lines, PASS),
        "CRLF and a BOM": ([text.replace("\n", "\r\n\r\n").encode("utf-8-sig")], PASS),
        "written out anew": ([edited(line) for line in lines], PASS),
        "a fresh hash": (
            [*lines[:2], forged(lines[2]), *lines[3:]],
            ("signature" if signed else "changed", 3),
        ),
        "signed again": ([*lines[:2], *again, *lines[3:]], ("changed", 3)),
        "all rewritten": (list(resealed(records, sign=log.sign, score=1)), ("rewritten", 6)),
        "a cut tail": (lines[:4], ("cut", 5)),
    }
    if signed:
        stranger = Log(log.home.root / "stranger", DECISIONS)
        as_replay = resealed(records, sign=lambda _: None, mode="replay")
        cases |= {
            "another key": (stranger.lines, ("signature", 1)),
            "no signatures": ([edited(line, sig=None) for line in lines], ("signature", 1)),
            "passed off as a replay": (list(as_replay), ("signature", 1)),
        }
    return cases


@pytest.mark.parametrize("mode", ["paper", "replay"])
def test_they_agree_through_an_export(page, tmp_path, mode):
    log, site = Log(tmp_path / "home", DECISIONS, mode), tmp_path / "site"
    kestrel("log", "export", site, "--home", log.home.root)
    utf_16 = [log.path.read_bytes().decode().encode("utf-16")]
    with hosted(tmp_path) as host:
        page.goto(f"{host}site/d/2.html")
        for name, (lines, expected) in (copies(log) | {"UTF-16": (utf_16, PASS)}).items():
            (site / "decisions.jsonl").write_bytes(b"".join(lines))
            assert both(page, f"{host}site/") == (expected, expected), name


def test_they_agree_through_a_feed_and_pass_no_tampering(page, tmp_path):
    log = Log(tmp_path, DECISIONS)
    with log.served() as client:
        page.goto(f"{client.base_url}d/1.html")
        for name, (lines, expected) in copies(log).items():
            log.write(lines)
            # To a feed, a line without its end is still being written.
            wanted = ("cut", 6) if name == "a torn end" else expected
            assert both(page, str(client.base_url)) == (wanted, wanted), name


def test_they_agree_on_a_gated_bots_records(page, tmp_path):
    log = Log(tmp_path, [a_decision(gate=gate) for gate in Gate])
    log.configure("feed: {delay: 0}")
    with log.served() as client:
        page.goto(str(client.base_url))
        assert both(page, str(client.base_url)) == (("ok", 2), ("ok", 2))


def test_the_next_visit_holds_the_log_to_the_remembered_key_and_head(page, tmp_path):
    log, other = Log(tmp_path, DECISIONS), Log(tmp_path / "other", DECISIONS)
    with log.served() as client:

        def visit():
            page.goto(f"{client.base_url}d/1.html")
            return tuple(pressed(page)), page.locator("#verdict").inner_text()

        assert "proves only that the log agrees with itself" in visit()[1]
        log.add(a_decision())
        assert "Nothing up to No. 6 has been changed" in visit()[1]

        log.write(list(resealed(log.records, sign=log.sign, reason="Hindsight.")))
        assert visit()[0] == visit()[0] == ("rewritten", 7)
        log.write(other.lines)
        log.home.public_key.write_text(other.key)
        assert "This is another log" in visit()[1]
        page.locator("#forget").click()
        assert visit()[0] == PASS


def test_an_export_in_a_folder_checks_the_file_that_its_reader_chooses(page, tmp_path):
    log, site = Log(tmp_path / "home", DECISIONS), tmp_path / "site"
    kestrel("log", "export", site, "--home", log.home.root)
    log.write(log.lines[1:])
    page.goto((site / "index.html").as_uri())

    for path, result in ((site / "decisions.jsonl", "ok"), (log.path, "dropped")):
        with page.expect_file_chooser() as asked:
            page.locator("#check").click()
        asked.value.set_files(path)
        expect(page.locator("#verdict")).to_have_attribute("data-result", result)


def test_what_cannot_be_checked_is_not_called_verified(page, tmp_path):
    log = Log(tmp_path / "home", DECISIONS)
    kestrel("log", "export", tmp_path / "site", "--home", log.home.root)
    served = tmp_path / "site/decisions.jsonl"
    with hosted(tmp_path / "site") as host:
        page.goto(host)
        served.write_bytes(next(resealed(log.records, sign=log.sign, v=2)))
        assert pressed(page)[0] == "newer"
        served.unlink()
        assert pressed(page)[0] == "unreadable"
        served.write_bytes(log.path.read_bytes())
        page.evaluate("delete Crypto.prototype.subtle")  # As on a page without HTTPS.
        assert pressed(page)[0] == "unable"
