import json
import socket
from shutil import copytree

import dask
import pytest
from distributed import LocalCluster

from kestrel.backtest.sweep.grid import read_grid
from kestrel.cli.sweep import noise_sentence
from kestrel.config.home import DEFAULTS
from tests.loopback.model import LoopbackModel
from tests.support.builders import shipped_book
from tests.support.command import kestrel
from tests.support.playbooks import home_with
from tests.support.replays import SMALL, replay, summary

GRID = "threshold.base: [70, 80]\nplaybooks:\n  breakout:\n    reward_ratio: [1, 2]\n"
SPLIT = "2025-01-12"
OWN = "  own:\n    long: rsi > 55\n    exit_long: rsi < 35\n    stop_pct: 3\n"


def sweep(data, folder, *options, grid=GRID):
    (folder / "grid.yaml").write_text(grid)
    places = "--data", data, "--grid", folder / "grid.yaml", "--home", folder
    return kestrel("sweep", *places, *options)


def a_cluster(**options):
    """In this process, but over TCP: all that a worker gets has been pickled."""
    place = {"protocol": "tcp://", "host": "127.0.0.1", "scheduler_port": 0}
    return LocalCluster(processes=False, dashboard_address=None, **place, **options)


@pytest.fixture(scope="module")
def alone(data, tmp_path_factory):
    return sweep(data, tmp_path_factory.mktemp("alone"), "--split", SPLIT, "--json", "--workers", 1)


def test_one_process_a_pool_and_a_cluster_agree_and_call_no_model(data, tmp_path, use_model, alone):
    options = "--split", SPLIT, "--json"
    unprofiled = dask.config.set({"distributed.worker.profile.enabled": False})
    with LoopbackModel() as model, unprofiled:
        use_model(model)

        pool = sweep(data, tmp_path, *options, "--workers", 2)
        with a_cluster(n_workers=1, threads_per_worker=2) as cluster:
            spread = sweep(data, tmp_path, *options, "--dask", cluster.scheduler_address)

    assert alone.stdout == pool.stdout == spread.stdout
    assert len({row["ranking"]["return_pct"] for row in json.loads(alone.stdout)["rows"]}) > 2
    assert not model.requests


def test_it_ranks_on_one_period_and_reports_what_a_replay_of_the_next_gives(data, tmp_path, alone):
    rows = json.loads(alone.stdout)["rows"]

    returns = [row["ranking"]["return_pct"] for row in rows]
    assert returns == sorted(returns, reverse=True)
    assert [row["rank"] for row in rows] != [row["later_rank"] for row in rows]
    chosen = {"threshold.base": 70, "playbooks.breakout.reward_ratio": 1}
    (row,) = [row for row in rows if row["settings"] == chosen]
    rules = copytree(DEFAULTS / "rules", tmp_path / "home/rules")
    for name, old, new in (
        ("threshold", "base: 80", "base: 70"),
        ("playbooks", "reward_ratio: 2\n  range_bars", "reward_ratio: 1\n  range_bars"),
    ):
        (rules / f"{name}.yaml").write_text((rules / f"{name}.yaml").read_text().replace(old, new))
    for period, option in (("ranking", "--until"), ("later", "--since")):
        replay(data, tmp_path, option, SPLIT)
        figures = summary(tmp_path)
        assert figures["rules_hash"] == row["rules_hash"]
        for key in ("return_pct", "trades", "max_drawdown_pct"):
            assert row[period][key] == figures[key]


def test_the_winner_is_held_against_the_present_rules_and_the_noise(alone):
    noise, rows = (json.loads(alone.stdout)[key] for key in ("noise", "rows"))

    present = next(row for row in rows if row["rules_hash"] == shipped_book().hash)
    rival = rows[1] if present is rows[0] else present
    lead = rows[0]["ranking"]["return_pct"] - rival["ranking"]["return_pct"]
    assert (noise["rival_rank"], noise["lead"]) == (rival["rank"], round(lead, 2))
    assert len(noise["winner_returns"]) == len(noise["rival_returns"]) == 10


def test_the_table_shows_the_present_rules_beside_the_grid(data, tmp_path):
    grid = "threshold.base: 70\nlimits.max_drawdown_pct: 0.5"

    done = sweep(data, tmp_path, "--workers", 1, "--until", "2026-01-01", grid=grid)

    for text in (
        "the rules as they are",
        "threshold.base 70",
        "too few to tell",
        "Out of sample, the chosen rules",
    ):
        assert text in done.stdout
    assert "%*" in done.stdout
    assert "* The drawdown limit halted entries." in done.stdout
    assert "Vetoing 2% of its approvals at random moves its return between" in done.stdout
    assert "Later is 2025-01-13 to 2025-01-15." in done.stdout
    assert "has no rules folder" in done.stdout


def test_each_fold_trades_what_ranked_first_before_it_as_a_replay_would(data, tmp_path):
    home_with(tmp_path / "a", OWN)
    grid = "playbooks.custom.own.exit_long: ['close < sma(close, 8)', 'rsi < 45']\n"
    grid += "playbooks.custom.own.stop_pct: [1, 4]"
    options = "--folds", 2, "--rank-by", "expectancy_r", "--workers", 1

    swept = json.loads(sweep(data, tmp_path / "a/home", *options, "--json", grid=grid).stdout)

    first, second = swept["folds"]
    assert first["ranked_on"]["until"] == first["reported_on"]["since"] == "2025-01-12T00:00:00Z"
    assert first["reported_on"]["until"] == second["ranked_on"]["until"]
    assert first["ranked_on"]["since"] == second["ranked_on"]["since"]
    ranked = [row["ranking"]["expectancy_r"] for row in swept["rows"]]
    assert ranked == sorted(set(ranked), reverse=True)
    assert second["settings"] == swept["rows"][0]["settings"]
    leave, stop = first["settings"].values()
    home_with(tmp_path, OWN.replace("rsi < 35", leave).replace("stop_pct: 3", f"stop_pct: {stop}"))
    for name, period in (("ranking", first["ranked_on"]), ("later", first["reported_on"])):
        replay(data, tmp_path, "--since", period["since"], "--until", period["until"])
        figures = summary(tmp_path)
        assert figures["rules_hash"] == first["rules_hash"]
        assert first[name]["return_pct"] == figures["return_pct"] != 0
        assert first[name]["expectancy_r"] == figures["statistics"]["expectancy_r"]
    for whose, key in (("chosen", "later"), ("current", "current")):
        one, two, both = first[key], second[key], swept["out_of_sample"][whose]
        grown = (100 + one["return_pct"]) * (100 + two["return_pct"]) / 100 - 100
        assert both["return_pct"] == pytest.approx(grown, abs=0.006)
        assert both["trades"] == both["mean_r"]["count"] == one["trades"] + two["trades"]


def test_it_takes_outside_signals_even_where_a_fold_has_none(data, tmp_path):
    times = [f"2025-01-{day}T{hour:02}:00Z" for day in (10, 11, 14) for hour in range(1, 24, 4)]
    rows = (f"{time},{SMALL[n % 4].symbol},long,mine\n" for n, time in enumerate(times))
    (signals := tmp_path / "signals.csv").write_text(
        "time,symbol,action,strategy\n" + "".join(rows)
    )
    grid = "signals.strategies.mine: {stop_pct: [1, 2], reward_ratio: 1}"
    options = "--signals", signals, "--split", SPLIT, "--folds", 2, "--workers", 1

    done = sweep(data, tmp_path, *options, grid=grid)
    swept = json.loads(sweep(data, tmp_path, *options, "--json", grid=grid).stdout)

    assert "In each fold, the first in rank" in done.stdout
    assert [bool(fold["later"]["trades"]) for fold in swept["folds"]] == [False, True]
    assert len({row["ranking"]["return_pct"] for row in swept["rows"]}) == 3
    replay(data, tmp_path, "--signals", signals, "--until", swept["ranked_on"]["until"])
    (row,) = (row for row in swept["rows"] if row["rules_hash"] == summary(tmp_path)["rules_hash"])
    assert row["ranking"]["return_pct"] == summary(tmp_path)["return_pct"]
    gated = sweep(data, tmp_path, *options, grid=grid.replace("}", ", gate: observe}"))
    assert "mine has a `gate`" in gated.stderr
    assert (
        "no signal falls" in sweep(data, tmp_path, *options, "--since", "2025-01-14T22:00").stderr
    )


def test_a_grid_of_only_the_present_rules_runs_on_a_pool(data, tmp_path):
    done = sweep(data, tmp_path, "--workers", 2, "--json", grid="threshold.base: 80")

    assert json.loads(done.stdout)["noise"] is None


def test_a_winner_by_a_ratio_is_not_said_to_lead_in_a_return_that_trails(alone):
    noise = json.loads(alone.stdout)["noise"] | {"lead": -2.1, "rival_rank": 3}

    assert "Its return trails number 3's by 2.1 points" in noise_sentence(noise)


def test_a_book_is_tried_once_however_it_is_spelt(tmp_path):
    (tmp_path / "grid.yaml").write_text("limits.risk_per_trade_pct: [0.5, 0.50, 0.25%]")

    points = read_grid(tmp_path / "grid.yaml", DEFAULTS / "rules")

    assert [str(point.book.limits.risk_per_trade_pct) for point in points] == ["0.5", "0.25"]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("", "grid.yaml:1: this is not a grid"),
        ("- 75\n- 80", "this is not a grid"),
        ("\nthreshold.bsae: [75]", "grid.yaml:2: unknown key 'bsae': did you mean 'base'?"),
        ("threshold.base: [75, high]", "grid.yaml:1: base:"),
        ("threshold.base: []", "threshold.base has no values"),
        ("threshold.base: [75, 50]", "grid.yaml:1: with threshold.base 50:"),
        (
            "threshold.base: [75]\nthreshold:\n  base: [70]",
            "grid.yaml:3: threshold.base is set twice",
        ),
        (f"threshold.step: {list(range(50))}\nthreshold.every: {list(range(50))}", "2,500 comb"),
    ],
    ids=range(8),
)
def test_a_mistake_in_the_grid_is_shown_at_its_line(data, tmp_path, grid, message):
    done = sweep(data, tmp_path, grid=grid)

    assert done.returncode == 2
    assert message in done.stderr


def test_a_grid_that_is_not_there_is_named(data, tmp_path):
    done = kestrel("sweep", "--data", data, "--grid", tmp_path / "gird.yaml", "--home", tmp_path)

    assert (done.returncode, "gird.yaml is not a file: --grid takes" in done.stderr) == (2, True)


def test_a_split_outside_the_data_is_refused(data, tmp_path):
    assert "leaves one period empty" in sweep(data, tmp_path, "--split", "2026-01-01").stderr
    assert "give fewer --folds" in sweep(data, tmp_path, "--folds", 9).stderr
    both = sweep(data, tmp_path, "--resume-after", "1h", grid="limits.resume_after_hours: [2, 3]")
    assert "leave out --resume-after" in both.stderr


def test_a_cluster_that_cannot_work_is_named(data, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        nowhere = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
    with a_cluster(n_workers=0) as cluster:
        idle = sweep(data, tmp_path, "--dask", cluster.scheduler_address)
    with dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        absent = sweep(data, tmp_path, "--dask", nowhere)

    assert (idle.returncode, "has no workers" in idle.stderr) == (2, True)
    assert (absent.returncode, "no Dask scheduler answers" in absent.stderr) == (2, True)
    assert "give one" in sweep(data, tmp_path, "--dask", nowhere, "--workers", 2).stderr
