import json
import socket
from shutil import copytree

import dask
import pytest
from distributed import LocalCluster

from kestrel.backtest.sweep.grid import read_grid
from kestrel.config.home import DEFAULTS
from tests.loopback.model import LoopbackModel
from tests.support.builders import shipped_book
from tests.support.command import kestrel
from tests.support.replays import replay, summary

GRID = "threshold.base: [70, 80]\nplaybooks:\n  breakout:\n    reward_ratio: [1, 2]\n"
SPLIT = "2025-01-12"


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
    done = sweep(data, tmp_path, "--workers", 1, "--until", "2026-01-01", grid="threshold.base: 70")

    for text in ("the rules as they are", "threshold.base 70", "too few to tell", "of 2."):
        assert text in done.stdout
    assert "Vetoing 2% of its approvals at random moves its return between" in done.stdout
    assert "Later is 2025-01-13 to 2025-01-15." in done.stdout
    assert "has no rules folder" in done.stdout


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
