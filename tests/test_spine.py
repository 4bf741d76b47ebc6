import json

from tests.support.command import kestrel


def test_replay_runs_the_real_symbols_from_candle_to_public_log(shared, tmp_path):
    places = "--data", shared / "data/candles", "--out", tmp_path, "--home", tmp_path
    done = kestrel("replay", *places, "--until", "2024-03-01")

    assert done.returncode == 0, done.stderr
    records = [
        json.loads(line) for line in (tmp_path / "decisions.jsonl").read_bytes().splitlines()
    ]
    assert len({record["symbol"] for record in records}) == 24
    assert {"approved", "vetoed", "switched"} <= {record["outcome"] for record in records}
    lines = {line.split(":")[0] for record in records for line in record["lines"]}
    assert lines == {"F-072", "F-229/F-230", "Rubric"}
    approvals = sum(record["outcome"] == "approved" for record in records)
    assert len((tmp_path / "trades.csv").read_bytes().splitlines()) == approvals + 1
