"""`kestrel replay --signals`, and setups.csv."""

import csv
import json
import pickle
import zipfile
from contextlib import closing
from dataclasses import replace
from itertools import permutations

import pytest

import kestrel
from kestrel.domain.times import DAY, HOUR, MINUTE, iso
from kestrel.journal import queries
from kestrel.journal.database import Database
from kestrel.market.synthetic import START
from kestrel.signals.files import read_signal_file
from tests.loopback.model import LoopbackModel, reply, says
from tests.support.builders import BAR, write_candle_files
from tests.support.command import kestrel as command
from tests.support.lessons import a_draft, a_study
from tests.support.playbooks import turn_on_built_in
from tests.support.replays import SMALL, outputs, records, replay, summary
from tests.support.signals import SignalRig, list_strategies

T = START + 10 * DAY
COIN, CANDLES = SMALL[0].symbol, SMALL[0].candles


def price_at(time):
    return CANDLES.close.item(CANDLES.closed_by(time) - 1)


def rows(folder, name):
    with (folder / "out" / name).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_signals(folder, *signals):
    """Each is a time, an action, and optionally more fields."""
    path = folder / "signals.jsonl"
    lines = (
        {"time": iso(time), "symbol": COIN, "action": action, "strategy": "mine"} | dict(*more)
        for time, action, *more in signals
    )
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return path


@pytest.fixture
def yes(use_model):
    """A model that says yes and learns, under a rubric that has nothing to veto for."""

    def answer(request):
        return reply(request) if request.is_ruling else a_study(request, symbol_lessons=[a_draft()])

    with LoopbackModel(answer) as model:
        use_model(model, samples=1)
        yield model


@pytest.fixture
def home(tmp_path):
    command("init", tmp_path / "home")
    lenient = "{without: [trend, extension, participation, crowding, volatility, cascade]}"
    with (tmp_path / "home/rules/rubric.yaml").open("a") as rubric:
        names = "mine", "mine_counter", "Mine"
        rubric.write(f"playbooks: {{{', '.join(f'{name}: {lenient}' for name in names)}}}\n")
    return tmp_path / "home"


def test_signals_alone_are_judged_on_their_own_days_unless_a_period_is_given(data, tmp_path, home):
    signals = write_signals(tmp_path, (T + 5 * HOUR, "long"), (T + 30 * HOUR, "close"))

    def backtest(**period):
        return kestrel.replay(data, tmp_path / "out", home=home, signals=signals, **period)

    whole, own = backtest(since=iso(T - DAY), until=iso(T + 4 * DAY)), backtest()

    assert (own["since"], own["until"]) == (iso(T), iso(T + 2 * DAY))
    assert (whole["since"], whole["until"]) == (iso(T - DAY), iso(T + 4 * DAY))
    assert own["alone"]["net_profit"] == whole["alone"]["net_profit"] != 0
    assert abs(own["alone"]["cagr_pct"]) > abs(whole["alone"]["cagr_pct"])
    assert 'class="alone"' in outputs(tmp_path)["report.html"].decode()


def test_setups_csv_has_every_setup_traded_or_not(data, tmp_path):
    replay(data, tmp_path)

    setups, ruled = rows(tmp_path, "setups.csv"), records(tmp_path)
    assert ",".join(setups[0]) == "time,symbol,side,playbook,score,outcome,limit,r"
    assert len(setups) == summary(tmp_path)["setups"] > len(ruled)
    assert all(bool(row["limit"]) == (row["outcome"] == "blocked") for row in setups)
    keys = "time", "symbol", "side", "playbook", "outcome"
    assert {tuple(map(r.get, keys)) for r in ruled} < {tuple(map(r.get, keys)) for r in setups}
    vetoed = [float(row["r"]) for row in setups if row["outcome"] == "vetoed"]
    scored = summary(tmp_path)["comparisons"]["by_outcome"]["vetoed"]
    assert sum(vetoed) / len(vetoed) == pytest.approx(scored["value"], abs=1e-3)


def test_a_signal_is_ruled_on_at_the_first_close_at_or_after_it(data, tmp_path, home, yes):
    wide = {"stop": price_at(T + BAR) * 0.9}
    signals = (T + MINUTE, "long", wide), (T + 2 * HOUR, "close"), (T + DAY, "short", {"score": 91})

    done = replay(data, tmp_path, "--signals", write_signals(tmp_path, *signals))

    assert done.returncode == 0, done.stderr
    first, second = rows(tmp_path, "trades.csv")
    assert (first["time"], first["closed"]) == (iso(T + BAR), iso(T + 2 * HOUR))
    assert (first["exit"], first["playbook"], first["score"]) == ("signal", "mine", "90")
    assert float(first["stop"]) == pytest.approx(wide["stop"])
    assert (second["time"], second["score"]) == (iso(T + DAY), "91")
    assert (first["target"], second["target"]) == ("", "")
    assert "strategies: {mine: {stop_atr: 2, target: none}}" in " ".join(done.stdout.split())
    assert float(rows(tmp_path, "setups.csv")[0]["r"]) == pytest.approx(float(first["r"]), abs=0.01)
    assert list(summary(tmp_path)["comparisons"]["by_playbook"]) == ["mine"]
    assert "Weigh thin volume" in [r.brief for r in yes.requests if r.is_ruling][-1]
    assert "at most 2 rulings" in done.stderr


def test_later_signals_and_candles_change_no_earlier_decision(data, tmp_path, home):
    signals = [(T + n * 3 * HOUR, ("long", "close", "short")[n % 3]) for n in range(24)]
    file = write_signals(tmp_path, *signals)
    replay(data, tmp_path, "--signals", file)
    whole, files = records(tmp_path), outputs(tmp_path)

    write_signals(tmp_path, *reversed(signals))
    replay(data, tmp_path, "--signals", file)
    assert outputs(tmp_path) == files

    write_signals(tmp_path, *signals[:12])
    replay(data, tmp_path, "--signals", file, "--until", iso(signals[12][0]))
    assert records(tmp_path) == whole[: len(records(tmp_path))]
    assert 0 < len(records(tmp_path)) < len(whole)


def test_each_refusal_has_its_reason(data, tmp_path):
    signals = {
        "outside_period": (START + DAY, "long"),
        "": (T, "long", {"id": "=1+1"}),
        "repeat": (T, "long", {"id": "=1+1"}),
        "outside_universe": (T + HOUR, "long", {"symbol": "ELSE"}),
        "bad_stop": (T + 2 * HOUR, "long", {"stop": price_at(T + 2 * HOUR) * 1.01}),
        "superseded": (T + DAY + MINUTE, "short", {"strategy": "other"}),
        "no_position": (T + DAY + 2 * MINUTE, "close", {"strategy": "other"}),
    }

    done = replay(data, tmp_path, "--signals", write_signals(tmp_path, *signals.values()))

    fates = rows(tmp_path, "signal_outcomes.csv")
    assert [row["reason"] for row in fates] == list(signals)
    assert fates[1]["id"] == "'=1+1"
    assert "Of 7 signals, 5 became no setup" in done.stdout
    replay(data, tmp_path)
    assert not (tmp_path / "out/signal_outcomes.csv").exists()


def test_a_second_entry_of_one_close_and_one_without_its_candles_are_refused(tmp_path):
    young = replace(SMALL[1], candles=SMALL[1].candles[5 * DAY // BAR :])
    data = write_candle_files(tmp_path / "data", [SMALL[0], young])
    signals = (T - MINUTE, "long"), (T, "long"), (T, "long", {"symbol": young.symbol})

    replay(data, tmp_path, "--signals", write_signals(tmp_path, *signals))

    reasons = [row["reason"] for row in rows(tmp_path, "signal_outcomes.csv")]
    assert reasons == ["", "repeat", "no_candles"]


def test_the_playbooks_run_only_when_asked_to_and_keep_their_names(data, tmp_path):
    file = write_signals(tmp_path, (T, "long"))
    kestrel.replay(data, tmp_path / "out", home=tmp_path, signals=file, with_playbooks=True)
    assert {"mine", "breakout"} <= {row["playbook"] for row in rows(tmp_path, "setups.csv")}

    write_signals(tmp_path, (T, "long", {"strategy": "breakout"}))
    replay(data, tmp_path, "--signals", file)
    assert len(rows(tmp_path, "setups.csv")) == 1
    refused = replay(data, tmp_path, "--signals", file, "--with-playbooks")
    assert "breakout: a playbook that is on has this name" in refused.stderr


def test_check_refuses_a_strategy_with_a_playbooks_name(home):
    list_strategies(home / "rules", mine={}, breakout={})
    assert command("rules", "check", "--home", home).returncode == 0
    turn_on_built_in(home / "rules")

    refused = command("rules", "check", "--home", home)

    assert "signals.yaml:1: strategies.breakout: a playbook that is on has" in refused.stderr


def test_a_counter_signal_trades_the_mirror_image_and_the_close_ends_it(data, tmp_path, home, yes):
    list_strategies(home / "rules", mine={"counter_signal": True})
    stop = price_at(T) * 0.9
    signals = (T, "long", {"stop": stop}), (T + HOUR, "close", {"side": "long"})

    replay(data, tmp_path, "--signals", write_signals(tmp_path, *signals))

    (trade,) = rows(tmp_path, "trades.csv")
    assert (trade["side"], trade["exit"]) == ("short", "signal")
    assert float(trade["stop"]) == pytest.approx(2 * price_at(T) - stop)
    assert records(tmp_path)[0]["counter_signal"]


def test_an_experiment_beside_its_original_scores_both_and_trades_each(data, tmp_path, home, yes):
    list_strategies(home / "rules", mine={"counter_signal": "beside", "stop_atr": 5})
    entries = range(T, T + 2 * DAY, 4 * HOUR)
    signals = [each for time in entries for each in ((time, "long"), (time + BAR, "close"))]

    replay(data, tmp_path, "--signals", write_signals(tmp_path, *signals), "--no-lessons")

    traded = {(row["playbook"], row["side"]) for row in rows(tmp_path, "trades.csv")}
    assert traded == {("mine", "long"), ("mine_counter", "short")}
    compared = summary(tmp_path)["signals"]["strategies"]
    assert [each["every_signal"]["trades"] for each in compared.values()] == [len(entries)] * 2


def test_a_trade_that_opens_as_the_last_one_ends_is_kept_in_any_order_of_the_rows(tmp_path):
    meant = (T, "long"), (T + HOUR, "close"), (T + HOUR, "long"), (T + DAY, "close")
    for written in permutations(meant):
        read = read_signal_file(write_signals(tmp_path, *written)).signals
        assert tuple((signal.time, signal.action) for signal in read) == meant


def test_an_entry_that_is_closed_at_once_stays_before_its_close(tmp_path):
    meant = (T, "long"), (T + HOUR, "close"), (T + DAY, "long"), (T + DAY, "close")
    read = read_signal_file(write_signals(tmp_path, *meant)).signals
    assert tuple((signal.time, signal.action) for signal in read) == meant


def test_a_csv_beside_the_candles_reads_as_json_lines_do(tmp_path):
    data = write_candle_files(tmp_path / "data", SMALL[:1])
    stop = round(price_at(T) * 0.95, 4)
    replay(data, tmp_path, "--signals", write_signals(tmp_path, (T, "long", {"stop": stop})))
    expected = outputs(tmp_path)
    line = f"{iso(T)[:16].replace('T', ' ')};BINANCE:{COIN}.P;Long;mine;{stop}".replace(".", ",")
    text = f"Time;Ticker;Action;Strategy;Stop Loss\r\n{line.replace(',P', '.P')}\r\n"
    (data / "signals.csv").write_text(text, encoding="utf-8-sig")

    assert replay(data, tmp_path, "--signals", data / "signals.csv").returncode == 0
    assert outputs(tmp_path) == expected


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        (
            "s.csv",
            "time,symbol,action,strategy\n2025-01-11T00:00,BTC,buy,mine\n",
            "s.csv:2: `buy` may",
        ),
        ("s.csv", "time,symbol,action,strategy\n,BTC,long,mine\n", "s.csv:2: `time` is missing"),
        (
            "s.csv",
            "time,symbol,action,strategy\n2020-01-01T00:00,BTC,long,a\n",
            "signals run from 2020",
        ),
        ("s.csv", "", "holds no signal"),
        ("s.txt", "long", "save it as .csv or .jsonl"),
        ("s.zip", "no zip", "damaged or cut short"),
        ("s.json", "[1]", "is not the result of a freqtrade backtest"),
        ("out/setups.csv", "time,symbol,action,strategy\n{T},BTC,long,a\n", "be written over"),
    ],
)
def test_a_file_that_cannot_be_replayed_is_refused_with_the_cause(data, tmp_path, name, text, said):
    (tmp_path / "out").mkdir()
    (tmp_path / name).write_text(text.replace("{T}", iso(T)))

    refused = replay(data, tmp_path, "--signals", tmp_path / name)

    assert (refused.returncode, said in refused.stderr) == (2, True), refused.stderr


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def write_backtest(path, *trades):
    """With the keys that Kestrel reads. tests/test_freqtrade.py has a real one."""
    strategy = {"trades": trades, "timeframe": "15m", "stoploss": -0.5, "profit_total": 0}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("result_config.json", "{}")
        archive.writestr("result_signals.pkl", pickle.dumps(Trap(path.with_name("sprung"))))
        archive.writestr("result.json", json.dumps({"strategy": {"Mine": strategy}}))
    return path


def a_trade(opened, exit_reason, profit, stop=0.9, **more):
    return {
        "pair": f"{COIN[:-4]}/USDT:USDT",
        "leverage": 2,
        "open_timestamp": opened,
        "close_timestamp": opened + HOUR,
        "close_rate": price_at(opened + HOUR),
        "initial_stop_loss_abs": price_at(opened) * stop,
        "exit_reason": exit_reason,
        "profit_ratio": profit / 100,
        "profit_abs": profit,
    } | more


def test_a_freqtrade_backtest_is_compared_and_no_pickle_is_loaded(data, tmp_path, home, yes):
    trades = a_trade(T, "exit_signal", 8), a_trade(T + DAY, "stop_loss", -2)
    too_near = a_trade(T + 2 * DAY, "roi", 6, stop=0.9999)
    list_strategies(home / "rules", Mine={"stop": "signal", "target": "none"})

    done = replay(
        data, tmp_path, "--signals", write_backtest(tmp_path / "b.zip", *trades, too_near)
    )

    first, second = rows(tmp_path, "trades.csv")
    assert float(first["stop"]) == pytest.approx(price_at(T) * 0.9)
    # A stop-loss within a candle is known only at that candle's end.
    assert (first["closed"], second["closed"]) == (iso(T + HOUR), iso(T + DAY + HOUR + BAR))
    compared = summary(tmp_path)["signals"]["strategies"]["Mine"]
    assert {row: (each["trades"], each["profit"]) for row, each in compared.items()} == {
        "own_backtest": (3, 12),
        "own_backtest_traded": (2, 6),
        "own_backtest_not_traded": (1, 6),
        "every_signal": (2, None),
        "advised": (2, round(float(first["net"]) + float(second["net"]), 2)),
    }
    assert compared["own_backtest"]["mean_return_pct"] == 2
    for shown in (done.stdout, outputs(tmp_path)["report.html"].decode()):
        assert "Its own backtest" in shown
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("listed", ["Mine", "my_bot"])
def test_a_gated_export_gives_the_bots_own_trades_each_kept_dropped_or_scaled(
    data, tmp_path, home, monkeypatch, listed
):
    answers = says(), says(reason="Overbought, with some risk."), says("VETO"), says()
    trades = [a_trade(T + n * DAY, "roi", gain) for n, gain in enumerate((8, 10, -6))]
    trades.append(
        a_trade(T + 3 * DAY + MINUTE, "roi", 1, close_timestamp=T + 3 * DAY - 10 * MINUTE)
    )
    trades.append(a_trade(T + 4 * DAY, "roi", -2, pair="NOCANDLES/USDT:USDT"))
    list_strategies(
        home / "rules", **{listed: {"gate": "enforce", "stop_pct": 25, "target": "none"}}
    )
    rubric = home / "rules/rubric.yaml"
    rubric.write_text(rubric.read_text("utf-8").replace("veto: true", "veto: false"), "utf-8")
    with LoopbackModel(lambda request: answers[request.number](request)) as model:
        for name, value in model.env().items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("KESTREL_ADVISOR__SAMPLES", "1")
        file = write_backtest(tmp_path / "b.zip", *trades)
        done = replay(data, tmp_path, "--signals", file, "--no-lessons")

    compared = summary(tmp_path)["signals"]["strategies"]["Mine"]
    assert {row: (each["trades"], each["profit"]) for row, each in compared.items()} == {
        "own_backtest": (5, 11),
        "kept": (2, 9),
        "scaled": (1, 10),
        "dropped": (1, -6),
        "unruled": (1, -2),
        "gated": (4, 13),
    }
    assert [float(row["r"]) for row in rows(tmp_path, "setups.csv")] == [0.16, 0.2, -0.12, 0.02]
    assert summary(tmp_path)["gated"] == {"rulings": 4, "reported": 4, "estimated": 0, "unruled": 0}
    assert rows(tmp_path, "trades.csv") == []
    assert "Behind the gate" in done.stdout
    assert "Total R +0.26 +0.30" in " ".join(done.stdout.split())
    assert kestrel.verify_log(tmp_path / "out/decisions.jsonl").records == 4


def test_gated_signals_show_what_was_approved_and_no_account(data, tmp_path, home, yes):
    list_strategies(home / "rules", mine={"gate": "enforce", "stop_pct": 25, "target": "none"})
    file = write_signals(tmp_path, (T, "long"), (T + 5 * HOUR, "close"))

    replay(data, tmp_path, "--signals", file, "--no-lessons")

    compared = summary(tmp_path)["signals"]["strategies"]["mine"]
    assert compared == dict.fromkeys(("every_signal", "gated"), compared["every_signal"])
    assert compared["gated"]["trades"] == 1
    assert 'id="equity"' not in outputs(tmp_path)["report.html"].decode()


def test_an_export_has_its_own_stop_and_exit_prices_and_the_block_that_says_so(
    data, tmp_path, home
):
    high = CANDLES.high.item(CANDLES.closed_by(T + HOUR))
    trades = (
        a_trade(T, "roi", 1, close_rate=high, open_rate=1),
        a_trade(T + DAY, "roi", 1, close_rate=1000 * high),
        a_trade(T + 2 * DAY, "exit_signal", 1, close_timestamp=T + 3 * DAY + 3 * HOUR),
    )
    file = write_backtest(tmp_path / "b.zip", *trades)

    replay(data, tmp_path, "--signals", file, "--alone")

    (block,) = (line for line in summary(tmp_path)["caveats"] if "not listed" in line)
    own, foreign, _ = unlisted = rows(tmp_path, "trades.csv")
    assert block.endswith("signals.yaml: strategies: {Mine: {stop_pct: 25, target: none}}")
    assert (float(own["stop"]), own["target"]) == (pytest.approx(0.75 * price_at(T)), "")
    assert float(own["exit_price"]) == pytest.approx(high * 0.9998)
    assert float(foreign["exit_price"]) == pytest.approx(price_at(T + DAY + HOUR + BAR) * 0.9998)
    assert float(rows(tmp_path, "setups.csv")[0]["r"]) == pytest.approx(float(own["r"]), abs=1e-3)

    (home / "rules/signals.yaml").write_text(block.partition("signals.yaml: ")[2])
    replay(data, tmp_path, "--signals", file, "--alone")
    assert rows(tmp_path, "trades.csv") == unlisted

    list_strategies(home / "rules", Mine={"stop_pct": 40, "target": "none", "max_holding_hours": 9})
    replay(data, tmp_path, "--signals", file, "--alone")
    *_, last = rows(tmp_path, "trades.csv")
    assert (float(last["stop"]), last["exit"]) == (
        pytest.approx(0.6 * price_at(T + 2 * DAY)),
        "time",
    )


def test_an_export_and_the_same_trades_by_webhook_give_the_same_trades(tmp_path):
    plan = {"stop_pct": 25, "target": "none"}
    with SignalRig(tmp_path / "home", coins=(COIN,), mode="paper") as rig:
        rules, start = rig.home.rules, (rig.venue.now() // BAR + 1) * BAR
        list_strategies(rules, Mine=plan)
        with (rules / "rubric.yaml").open("a") as rubric:
            rubric.write("playbooks: {Mine: {without: [trend, extension, crowding]}}\n")
        candles, trades = rig.histories[0].candles, []
        rig.start()
        for number, (side, hours) in enumerate((("short", 2), ("long", 60), ("short", 1)), 1):
            end = start + hours * HOUR
            for time, words in (
                (start, {"action": side}),
                (end, {"action": "close", "side": side}),
            ):
                rig.step_to(time)
                rig.send(COIN, strategy="Mine", id=number, time=iso(time), **words)
                rig.fates()
            rate = candles.open.item(candles.closed_by(end))
            own = {"is_short": side == "short", "close_timestamp": end, "close_rate": rate}
            trades.append(a_trade(start, "exit_signal", 1, **own))
            start = end + 3 * HOUR
        rig.stop()
    data = write_candle_files(tmp_path / "candles", rig.histories)

    replay(data, tmp_path, "--signals", write_backtest(tmp_path / "b.zip", *trades))

    with closing(Database(rig.home.journal)) as journal:
        live = sorted(queries.trades(journal), key=lambda trade: trade.decided)
    assert len(live) == 3
    for row, trade in zip(rows(tmp_path, "trades.csv"), live, strict=True):
        times = iso(trade.decided), iso(trade.closed)
        assert (row["time"], row["closed"], row["side"], row["exit"]) == (
            *times,
            trade.plan.side,
            "signal",
        )
        figures = trade.quantity, trade.entry_price, trade.plan.stop, trade.exit_price
        replayed = [float(row[key]) for key in ("quantity", "entry_price", "stop", "exit_price")]
        assert replayed == pytest.approx(list(map(float, figures)), rel=2e-3)


@pytest.mark.parametrize(
    ("export", "data", "stop", "exit_"),
    [
        ("freqtrade-adds/backtest-result.json", "freqtrade-adds", 96.53, "stop"),
        ("freqtrade-wide-stop.json", "candles", 78.69, "signal"),
        ("freqtrade-2021.json", "candles", 99.67, "signal"),
    ],
)
def test_an_export_that_adds_has_a_wide_stop_or_is_old_trades_as_it_was(
    shared, tmp_path, export, data, stop, exit_
):
    inputs = shared / "cases/inputs"

    replay(inputs / data, tmp_path, "--signals", inputs / export)

    (trade,) = rows(tmp_path, "trades.csv")
    assert float(trade["entry_price"]) == pytest.approx(104.92, abs=0.03)
    assert (float(trade["stop"]), trade["exit"]) == (pytest.approx(stop, abs=0.01), exit_)
    assert float(trade["net"]) < 0


def test_a_zip_that_unpacks_to_too_much_is_refused_unread(data, tmp_path, monkeypatch):
    file = write_backtest(tmp_path / "b.zip", *[a_trade(T, "roi", 1)] * 1000)
    monkeypatch.setattr("kestrel.signals.freqtrade.MAX_FILE_BYTES", 2 * file.stat().st_size)

    assert "replay a shorter period" in replay(data, tmp_path, "--signals", file).stderr
