"""python -m tests.promises.make_home VERSION: keeps a small home as this release writes it.

The real daemon runs on the synthetic market with a scripted model. Run it once for each release
that changes a stored format, and never over an earlier release's home.
"""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from kestrel.domain.times import DAY, iso
from tests.loopback.model import faithful, reply
from tests.loopback.sources import LoopbackSources, rss
from tests.support.daemon import Rig
from tests.support.inbox import free_port
from tests.support.lessons import a_draft, a_study, audits_for
from tests.support.playbooks import turn_on_built_in
from tests.support.shadows import shadow_env
from tests.support.signals import SECRET

HOMES = Path(__file__).with_name("homes")
_NEWER = ("signal", "fact", "headline", "event", "shadow_answer", "command", "exit_fill", "score")
_STRATEGIES = """strategies:
  mine: {stop_atr: 2, reward_ratio: 2}
  my_bot: {gate: observe, stop_pct: 10, target: none}
"""
_PLAYBOOK = """
custom:
  channel:
    let: {bottom: "ago(lowest(low, 4), 1)"}
    short: close < bottom
    exit_short: close > ago(highest(high, 24), 1)
    stop_pct: 5
    roi: {0: 10, 600: 2}
    about: Sells a new low.
"""

# What a process leaves about itself, and the editors' schemas, are no stored work.
_PASSING = (
    "*.log",
    "*.lock",
    "lock",
    "daemon.json",
    "*.stamp",
    "candles.db",
    "*-wal",
    "*-shm",
    "schemas",
    "*.schema.json",
)


def take_the_upgrade_step(home):
    """The changelog's: a listed strategy names the plan that it used to get by default."""
    if (file := home.rules / "signals.yaml").exists():
        file.write_text(file.read_text().replace("{}", "{stop_atr: 2, reward_ratio: 2, score: 80}"))


def script(request):
    if not request.is_ruling:
        lesson = a_draft() | {"scope": "market", "group": None, "sector": None}
        audits = audits_for(request, "missed", "refine", a_draft("fading volume"))
        return a_study(request, wider_lessons=[lesson], audits=audits, data_lessons=["Add flows."])
    ruled = faithful(request)
    if ruled["ruling"] == "PROCEED" and request.score % 2:
        return reply(request, reason="趋势完好，但短线超买，有风险。")
    return ruled


def count(home, query):
    with closing(sqlite3.connect(home.journal)) as journal:
        return journal.execute(f"SELECT count(*) FROM {query}").fetchone()[0]


def ask_as_a_bot(rig):
    """One entry gets its result, and one is left open."""
    bot, now = {"secret": SECRET, "strategy": "my_bot"}, rig.venue.now()
    with httpx.Client(base_url=f"http://127.0.0.1:{rig.settings().webhook.port}") as http:
        for name, history in zip("12", rig.histories, strict=False):
            entry = {"id": name, "symbol": history.symbol, "action": "long", "wait": 60}
            assert http.post("/ruling", json=bot | entry).json()["status"] == "decided"
        trade = {"id": "1", "opened": now, "closed": rig.venue.now(), "return_pct": 0.9}
        prices = {"entry_price": 100, "exit_price": 101}
        assert http.post("/result", json=bot | trade | prices).json()["status"] == "recorded"


def live_a_little(rig):
    rig.start()
    note = ("note", "add", "Stablecoin supply rose 2%.", "--source", "a test", "--expires", "30d")
    for command in (note, ("fact", "set", "etf_flow", "120")):
        assert rig.kestrel(*command).returncode == 0
    kinds = "state = 'closed'", "state = 'open'", "decision_id LIKE '%channel%'"
    wanted = ("retirement", *(f"trade WHERE {kind}" for kind in kinds))
    for setup in rig.setups:
        rig.step_to(setup.time)
        outcomes = {record["outcome"] for record in rig.records()}
        if "vetoed" in outcomes and all(count(rig.home, query) for query in wanted):
            break
    else:
        raise SystemExit("the market ended before the home held one of everything")
    held = json.loads(rig.kestrel("status", "--json").stdout)["positions"][0]
    assert rig.kestrel("close", held["symbol"], "--share", "0.5").returncode == 0
    assert (
        rig.kestrel("signal", "send", held["symbol"], "close", "--strategy", "mine").returncode == 0
    )
    ask_as_a_bot(rig)
    rig.until(lambda: all(count(rig.home, name) for name in _NEWER), "the newer tables")
    rig.stop()


def main(version):
    with (
        TemporaryDirectory() as folder,
        Rig(Path(folder), model=script, advisor__samples=2, context__events="events.csv") as rig,
        LoopbackSources() as sources,
    ):
        rules, soon = rig.home.rules, iso(rig.venue.now() + DAY)
        (rules / "signals.yaml").write_text(_STRATEGIES)
        turn_on_built_in(rules)
        with (rules / "playbooks.yaml").open("a") as playbooks:
            playbooks.write(_PLAYBOOK)
        (rules / "exits.yaml").write_text("break_even: {after_r: 0.5}\n")
        (rig.home.root / "events.csv").write_text(f"time,name\n{soon},A rate decision\n")
        news = sources.serve("/news", rss(("$ALPHA upgrade goes live", None)))
        rig.env |= {"KESTREL_CONTEXT__NEWS__WIRE": news} | shadow_env("second", rig.model)
        rig.env |= {"KESTREL_WEBHOOK__PORT": str(free_port()), "KESTREL_WEBHOOK__SECRET": SECRET}
        live_a_little(rig)
        shutil.copytree(folder, HOMES / version, ignore=shutil.ignore_patterns(*_PASSING))


if __name__ == "__main__":
    main(sys.argv[1])
