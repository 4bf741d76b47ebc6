import json
import re

import feedparser

from kestrel.publiclog.verify import verify_log
from kestrel.system.clock import wall_time
from tests.support.command import kestrel
from tests.support.records import Log, a_decision, edited, varied


def export(log, site, *more):
    return kestrel("log", "export", site, "--home", log.home.root, *more)


def test_the_export_is_a_whole_site_whose_links_all_lead_somewhere(tmp_path):
    odd = a_decision(symbol="币安/../USDT", playbook="my idea")
    log, site = Log(tmp_path / "home", [*varied(31), odd]), tmp_path / "site"
    log.configure("feed: {url: 'https://example.org/log'}")

    assert json.loads(export(log, site, "--json").stdout)["records"] == 32

    assert verify_log(site, key=log.key, head=log.head).ok
    links = {
        (page.parent, link)
        for page in site.rglob("*.html")
        for link in re.findall(r'(?:href|src)="([^"#?]+)', page.read_text("utf-8"))
    }
    reached = {(folder / link).resolve() for folder, link in links}
    assert all(path.is_file() for path in reached)
    assert set(site.resolve().rglob("*.html")) <= reached
    first = json.loads((site / "decisions.json").read_bytes())
    second = json.loads((site / first["next"]).read_bytes())
    assert (first["records"] + second["records"], second["next"]) == (log.records[::-1], None)
    atom = feedparser.parse((site / "feed.atom").read_bytes())
    assert atom.entries[0].link == "https://example.org/log/d/32.html"


def test_a_new_export_obeys_the_delay_and_takes_back_only_its_own_files(tmp_path):
    fresh = a_decision("Secret.", symbol="SECRETUSDT", time=wall_time())
    log, site = Log(tmp_path / "home", [*varied(1), fresh], "live").with_rules(), tmp_path / "site"
    log.configure("feed: {delay: 0}")
    export(log, site)
    assert (site / "d/2.html").exists()
    (site / "mine.html").write_text("mine")
    log.configure("mode: paper")

    assert "held back" in export(log, site).stdout

    files = [path for path in site.rglob("*") if path.is_file()]
    assert not [path for path in files if b"SECRET" in bytes(path) + path.read_bytes()]
    assert (site / "mine.html").read_text() == "mine"
    assert verify_log(site).records == 1


def test_the_export_overwrites_nothing_of_anothers_and_publishes_no_broken_log(tmp_path):
    log = Log(tmp_path / "home", varied(3))
    lines = log.lines

    for target in (log.home.logs, log.home.root, log.path):
        assert export(log, target).returncode == 2
    assert log.lines == lines
    assert "there is no" in kestrel("log", "export", tmp_path / "site", "--home", tmp_path).stderr
    log.write(lines[::2])
    assert "damaged after record 1" in export(log, tmp_path / "site").stderr
    assert not (tmp_path / "site").exists()


def test_a_replays_log_can_be_exported(tmp_path):
    log, site = Log(tmp_path / "out", varied(2), "replay"), tmp_path / "site"

    assert kestrel("log", "export", site, "--log", log.path, "--home", tmp_path).returncode == 0
    assert (verify_log(site).records, verify_log(site).signatures) == (2, "unsigned")


def test_strategies_whose_long_names_begin_alike_each_have_their_own_list(tmp_path):
    names = [f"{start}{end}" for start in ("a" * 59, "均" * 59) for end in "12"]
    log, site = Log(tmp_path / "home", [a_decision(playbook=n) for n in names]), tmp_path / "site"
    export(log, site)

    front = (site / "index.html").read_text("utf-8")
    for seq, name in enumerate(names, 1):
        listed = (site / re.search(f'href="([^"]+)">{name}<', front)[1]).read_text("utf-8")
        assert re.findall(r'id="d(\d+)"', listed) == [str(seq)]


def test_the_operator_is_told_of_an_edited_record_that_is_exported(tmp_path):
    log, site = Log(tmp_path / "home", varied(3)), tmp_path / "site"
    assert export(log, site).stderr == ""
    log.write([edited(line, score=99) for line in log.lines])

    assert export(log, site).stderr.count("does not verify: run `kestrel log verify`") == 1
