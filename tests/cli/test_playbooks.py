"""Custom playbooks and counter-signal experiments, through the commands that an operator runs."""

import json
import shutil

import pytest

from kestrel.config.rule_files import load_rule_book
from kestrel.domain.times import DAY, HOUR, iso, parse_time
from kestrel.market.synthetic import START, synthetic_market
from kestrel.scanner.playbooks import BUILT_IN_PLAYBOOKS
from tests.loopback.model import LoopbackModel, reply
from tests.support.builders import FIRST_RULES, write_candle_files
from tests.support.command import kestrel
from tests.support.lessons import a_draft, a_study
from tests.support.playbooks import (
    add_custom,
    scan,
    turn_off_built_in,
    turn_on_built_in,
    turn_on_examples,
)
from tests.support.replays import records, replay, summary
from tests.support.rule_files import edit

MARKET = synthetic_market(days=20, coins=3)
CROSS = """\
  cross:
    params: {fast: 5, slow: 20}
    long: crosses_above(sma(close, fast), sma(close, slow))
    short: crosses_below(sma(close, fast), sma(close, slow))
    score: 90"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_candle_files(tmp_path_factory.mktemp("candles"), MARKET)


@pytest.fixture
def home(tmp_path):
    kestrel("init", tmp_path / "home")
    return tmp_path / "home"


def checked(home):
    return json.loads(kestrel("rules", "check", "--home", home, "--json").stdout)


def tried(home, data, name, *options):
    return kestrel("rules", "try", "--playbook", name, "--data", data, "--home", home, *options)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("long: clsoe > open", "did you mean 'close'?"),
        ("long: smaa(close, 5) > open", "did you mean 'sma'?"),
        ("long: fear_gread > 50", "did you mean 'fear_greed'?"),
        ("lnog: close > open", "did you mean 'long'?"),
        ("long: close > open" + " + 1" * 300, "cut it to 1,000"),
        ("long: close > " + "abs(" * 40 + "open" + ")" * 40, "nested more than 30 deep"),
        ("long: close > ema(close, 7000)", "the limit is 25,000"),
        ("timeframe: 20m", "cannot be built from 15m candles"),
    ],
    ids=lambda text: text[:24],
)
def test_check_names_the_file_line_and_fix(home, line, said):
    at = add_custom(home / "rules", f"  mine:\n    short: close < open\n    {line}") + 3

    done = kestrel("rules", "check", "--home", home)

    assert done.returncode == 2
    assert f"playbooks.yaml:{at}: custom.mine" in done.stderr
    assert said in done.stderr


def test_check_warns_of_an_idle_param_and_of_a_rubric_for_no_playbook(home):
    at = add_custom(home / "rules", CROSS.replace("slow: 20", "slow: 20, spare: 1"))
    with (home / "rules/rubric.yaml").open("a") as rubric:
        rubric.write("playbooks:\n  corss: {without: [trend]}\n  cross: {without: [trend]}\n")

    found = checked(home)

    idle, stray = (w for w in found["warnings"] if "playbooks" in w["file"] + w["message"][:10])
    assert found["ok"]
    assert (idle["line"], idle["message"].split(":")[0]) == (at + 2, "custom.cross.params.spare")
    assert "did you mean 'cross'?" in stray["message"]


def test_try_lists_the_scanners_setups_even_of_a_playbook_that_is_off(home, data):
    add_custom(home / "rules", CROSS)
    playbooks = load_rule_book(home / "rules").playbooks
    setups = [s for history in MARKET for s in scan(history, playbooks) if s.playbook == "cross"]
    edit(home / "rules/playbooks.yaml", "score: 90", "score: 90\n    enabled: false")

    found = json.loads(tried(home, data, "cross", "--json").stdout)

    assert sorted((s["time"], s["symbol"], s["side"]) for s in found["setups"]) == sorted(
        (iso(s.time), s.symbol, s.side) for s in setups
    )
    against = sum(s.facts.trend_4h * s.side.sign < -3.5 for s in setups)
    assert 0 < found["vetoed_by"]["trend"] == against < found["count"]
    assert f"cross made {len(setups)} setups" in tried(home, data, "cross").stdout


def test_try_says_what_is_wrong_or_lacking(home, data):
    slow = "  slow: {timeframe: 1d, long: 'close > sma(close, 50)'}"
    add_custom(home / "rules", f"{CROSS}\n{slow}\n  mood: {{long: fear_greed < 20}}")

    assert "did you mean 'cross'?" in tried(home, data, "cros").stderr
    assert "slow needs 4800 candles (50.0 days)" in tried(home, data, "slow").stderr
    assert "`fear_greed` is never known for 3 of 3" in tried(home, data, "mood").stdout
    assert "give both" in kestrel("rules", "try", "--playbook", "cross").stderr


def test_check_warns_of_an_exit_rule_that_the_take_profit_comes_before(home):
    (home / "rules/exits.yaml").write_text(
        "break_even: {after_r: 1.9}\npartials: [{at_r: 2, share: 0.5}]\n"
        "playbooks: {breakout: {trail: {after_r: 3, distance_atr: 2}}}\n"
    )
    late = [w for w in checked(home)["warnings"] if "take-profit" in w["message"]]
    assert [(w["line"], w["message"].partition(":")[0]) for w in late] == [
        (2, "partials"),
        (3, "playbooks.breakout.trail"),
    ]


def test_check_and_try_say_why_a_playbook_never_fires(home, data):
    top = "  top: {long: 'close > highest(high, 20)', score: 60}"
    add_custom(home / "rules", f"{CROSS.replace('score: 90', 'score: 50')}\n{top}")

    (low,) = (w["message"] for w in checked(home)["warnings"] if "min_score" in w["message"])

    assert low.startswith("custom.cross.score: this is under min_score (60)")
    assert "the best scored 50, and min_score is 60" in tried(home, data, "cross").stdout
    assert "include the present bar" in tried(home, data, "top").stdout


def test_each_shipped_example_fires_on_real_candles(home, shared, tmp_path):
    turn_on_examples(home / "rules")
    (tmp_path / "data").mkdir()
    for path in (shared / "data/candles").glob("BTCUSDT-*"):
        (tmp_path / "data" / path.name).symlink_to(path)

    for name in ("ema_cross", "funding_squeeze", "band_bounce"):
        found = json.loads(tried(home, tmp_path / "data", name, "--json").stdout)
        assert min(found["long"], found["short"]) > 0


def test_a_sweep_varies_params_and_refuses_a_misspelt_one(home, data):
    add_custom(home / "rules", CROSS)
    turn_off_built_in(home / "rules")
    grid = home / "grid.yaml"
    command = "sweep", "--data", data, "--grid", grid, "--home", home, "--workers", 1, "--json"

    grid.write_text("playbooks.custom.cross.params.fast: [5, 12]\n")
    rows = json.loads(kestrel(*command).stdout)["rows"]
    grid.write_text("playbooks.custom.cross.params.fats: [5, 12]\n")
    refused = kestrel(*command).stderr

    assert {value for row in rows for value in row["settings"].values()} == {5, 12}
    assert len({row["ranking"]["return_pct"] for row in rows}) == 2
    assert "grid.yaml:1: no expression of cross reads 'fats': did you mean 'fast'?" in refused


def test_replay_reads_a_fact_from_the_first_close_at_which_it_was_known(home, data, tmp_path):
    add_custom(home / "rules", "  whales: {facts: [inflow], long: inflow > 1}")
    turn_off_built_in(home / "rules")
    known = START + 12 * DAY + 60_000
    (tmp_path / "facts.csv").write_text(
        f"time,name,value,symbol\n{iso(known - HOUR)},inflow,0,ALPHAUSDT\n"
        f"{iso(known)},inflow,2,ALPHAUSDT\n"
    )

    replay(data, tmp_path, "--context", tmp_path)

    assert [(parse_time(r["time"]), r["symbol"]) for r in records(tmp_path)] == [
        (known + 14 * 60_000, "ALPHAUSDT")
    ]


def test_a_slow_playbook_does_not_put_off_the_start_of_the_others(home, data, tmp_path):
    replay(data, tmp_path)
    before = records(tmp_path)[0]["time"]
    turn_on_examples(home / "rules")

    replay(data, tmp_path)

    assert records(tmp_path)[0]["time"] <= before
    assert kestrel("demo", "--home", home).returncode == 0


def test_brief_lessons_log_and_scorecard_take_a_custom_playbook(home, data, tmp_path, monkeypatch):
    add_custom(home / "rules", CROSS)
    turn_off_built_in(home / "rules")

    def answer(request):
        return reply(request) if request.is_ruling else a_study(request, symbol_lessons=[a_draft()])

    with LoopbackModel(answer) as model:
        for name, value in model.env(samples=1).items():
            monkeypatch.setenv(name, value)
        replay(data, tmp_path, "--until", iso(START + 14 * DAY))

    briefs = [request.brief for request in model.requests if request.is_ruling]
    assert all("strategy, scanner score 90" in brief for brief in briefs)
    assert any("Weigh thin volume" in brief for brief in briefs)
    assert {record["playbook"] for record in records(tmp_path)} == {"cross"}
    assert list(summary(tmp_path)["comparisons"]["by_playbook"]) == ["cross"]
    assert kestrel("log", "verify", tmp_path / "out/decisions.jsonl").returncode == 0


def test_an_experiment_that_the_rubric_would_veto_is_warned_of(home, data, tmp_path):
    rules = home / "rules"
    shutil.copy(FIRST_RULES / "rubric.yaml", rules)
    at = edit(rules / "playbooks.yaml", "counter_signal: false", "counter_signal: true")
    turn_on_built_in(rules)
    plan = "    stop_pct: 5\n    target: none\n"
    (rules / "signals.yaml").write_text(f"strategies:\n  tv:\n    counter_signal: beside\n{plan}")

    own, outside = (w for w in checked(home)["warnings"] if "experiment" in w["message"])

    assert (own["line"], outside["line"]) == (at, 3)
    assert "the rubric vetoes this experiment" in replay(data, tmp_path).stderr
    assert {r["outcome"] for r in records(tmp_path) if r["counter_signal"]}.isdisjoint({"approved"})
    with (rules / "rubric.yaml").open("a") as rubric:
        rubric.write(own["message"].split("`")[1] + "\n")
    assert "experiment" not in json.dumps(checked(home)["warnings"])


def test_the_preset_trades_mirror_images_and_can_trade_them_beside_the_originals(data, tmp_path):
    home = tmp_path / "home"
    for _ in range(2):
        assert kestrel("init", home, "--preset", "counter-signal").returncode == 0

    assert checked(home)["warnings"] == []
    assert "port: 8730" in (home / "config/kestrel.yaml").read_text()
    replay(data, tmp_path)
    assert all(record["counter_signal"] for record in records(tmp_path))
    assert {"trend_pullback", "breakout"} <= traded(tmp_path)

    for _ in BUILT_IN_PLAYBOOKS:
        edit(home / "rules/playbooks.yaml", "counter_signal: true ", "counter_signal: beside")
    replay(data, tmp_path)
    assert {"breakout", "breakout_counter"} <= traded(tmp_path)


def traded(folder):
    return {record["playbook"] for record in records(folder) if record["outcome"] == "approved"}


def test_a_preset_that_could_not_be_written_whole_is_refused(home, tmp_path):
    new, preset = tmp_path / "new", ("--preset", "counter-signal")

    assert "is not the preset's" in kestrel("init", home, *preset).stderr
    assert "not both" in kestrel("init", new, *preset, "--from", home).stderr
    assert "write counter-signal" in kestrel("init", new, "--preset", "counter").stderr
    assert not new.exists()
