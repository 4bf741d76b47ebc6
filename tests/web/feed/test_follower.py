"""What a follower meets when the operator raises the delay, or the log loses its end."""

import json

import pytest
from playwright.sync_api import expect

from kestrel.domain.times import HOUR
from kestrel.publiclog.delay import OPEN_SINCE, write_holding
from kestrel.publiclog.verify import verify_log
from kestrel.system.clock import wall_time
from tests.support.authority import Authority
from tests.support.command import kestrel
from tests.support.records import Log, a_decision, hosted, varied


@pytest.fixture
def log(tmp_path):
    """Records of 5.5, 4.5 ... 0.5 hours ago, so that a delay of 2 hours holds two back."""
    now = wall_time()
    log = Log(tmp_path / "home", varied(6, now - 11 * HOUR // 2, HOUR))
    log.now, log.pin = now, f"6:{log.head}"
    log.configure("feed: {delay: 0}")
    return log


def verdict(page, address):
    page.goto(address)
    page.locator("#check").click()
    expect(page.locator("#verdict[data-result]")).to_be_visible()
    return page.locator("#verdict").get_attribute("data-result")


def test_a_longer_delay_is_told_from_a_cut_by_the_command_and_the_page(log, page):
    with log.served() as client:
        address = str(client.base_url)
        assert verdict(page, address) == "ok"

        log.configure("feed: {delay: 2h}")
        done = kestrel("log", "verify", address, "--head", log.pin)
        assert (done.returncode, "dropped" in done.stdout) == (3, False)
        assert "4 records in an unbroken chain" in done.stdout
        assert "record 6 is held back until" in done.stdout
        assert verdict(page, address) == "held"
        assert client.get(f"held/{'0' * 64}.json").status_code == 404

        log.write(log.lines[:5])
        assert verify_log(address, head=log.pin).fault.kind == "cut"
        assert verdict(page, address) == "cut"


def test_a_record_that_waits_for_an_open_position_is_not_called_cut(log):
    live = Log(log.home.root / "live", [a_decision(time=log.now - 50 * HOUR)], "live").with_rules()
    live.now = log.now
    write_holding(live.path, {OPEN_SINCE: log.now - 51 * HOUR})
    with live.served() as client:
        assert verify_log(str(client.base_url), head=f"1:{live.head}").fault.kind == "held"


def test_an_export_answers_only_for_what_it_showed_and_its_notice_excuses_no_cut(log, tmp_path):
    def export():
        assert kestrel("log", "export", site, "--home", log.home.root).returncode == 0

    site = tmp_path / "site"
    export()
    log.add(a_decision(time=log.now))
    log.configure("feed: {delay: 2h}")
    for _ in range(2):
        export()
        assert len(list(site.glob("held/*"))) == 2
        with hosted(site) as address:
            assert {verify_log(s, head=log.pin).fault.kind for s in (site, address)} == {"held"}

    notice = site / f"held/{log.pin[2:]}.json"
    honest = json.loads(notice.read_text())
    for lie in ({"until": "2020-01-01T00:00:00Z"}, {"seq": 5}, {"after": "4:other"}, {"seq": "x"}):
        notice.write_text(json.dumps(honest | lie))
        assert verify_log(site, head=log.pin).fault.kind == "cut"

    log.configure("feed: {delay: 0}")
    export()
    assert (verify_log(site, head=log.pin).ok, list(site.glob("held/*"))) == (True, [])


@pytest.mark.parametrize(("delay", "shown"), [("0", 5), ("2h", 4)])
def test_a_log_that_ends_short_of_its_stamps_is_damaged(log, page, tmp_path, delay, shown):
    authority = Authority(tmp_path / "authority")
    authority.stamp(log)
    log.configure(f"feed: {{delay: {delay}}}")
    with log.served() as client:
        address = str(client.base_url)
        assert "damaged" not in client.get("/").text
        log.write(log.lines[:5])

        assert "The log is damaged" in client.get("/").text
        assert json.loads(client.get("decisions.stamps").text)["seq"] == 6
        for root in (None, authority.root):
            fault = verify_log(address, stamp_root=root).fault
            assert (fault.kind, fault.seq) == ("cut", shown + 1)
        assert verdict(page, address) == "cut"
    done = kestrel("log", "export", tmp_path / "site", "--home", log.home.root)
    assert (done.returncode, "damaged" in done.stderr) == (2, True)


@pytest.mark.parametrize(("in_file", "in_environment"), [("2h", "1m"), ("1m", "2h")])
def test_the_longer_of_two_delays_holds(log, monkeypatch, in_file, in_environment):
    log.configure(f"feed: {{delay: {in_file}}}")
    monkeypatch.setenv("KESTREL_FEED__DELAY", in_environment)
    with log.served() as client:
        assert client.get("decisions.json").json()["total"] == 4


def test_a_page_with_every_record_held_back_says_for_how_long(log, page, tmp_path):
    log.configure("feed: {delay: 72h}")
    live = Log(tmp_path / "live", [a_decision()], "live").with_rules()
    for each, said in ((log, "72 hours after it was made"), (live, "48 hours later")):
        with each.served() as client:
            page.goto(str(client.base_url))
            expect(page.locator(".empty")).to_contain_text(said)


def test_a_reason_keeps_its_line_breaks(log, page):
    log.add(a_decision("Trend is up.\r\n- some risk\n- <b>volume</b>", time=log.now))
    with log.served() as client:
        page.goto(f"{client.base_url}d/7.html")
        assert (
            page.locator("blockquote").inner_text() == "Trend is up.\n- some risk\n- <b>volume</b>"
        )


@pytest.mark.parametrize("path", ["", "?rule=flinch", "d/2.html"])
def test_on_a_phone_every_link_takes_a_finger(log, page, path):
    page.set_viewport_size({"width": 375, "height": 700})
    with log.served() as client:
        page.goto(f"{client.base_url}{path}")
        small = page.locator("a:visible, summary:visible, button:visible").evaluate_all("""
            links => links.filter(link => getComputedStyle(link).pointerEvents !== "none")
                .filter(link => link.getBoundingClientRect().height < 44)
                .map(link => link.outerHTML)
        """)
    assert small == []
