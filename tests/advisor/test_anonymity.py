import json
import re

from kestrel.domain.times import DAY, iso
from kestrel.market.folder import read_data
from tests.loopback.model import KEY, faithful
from tests.support.command import kestrel

COINS = {
    "SOL": "Solana",
    "LINK": "Chainlink",
    "DOGE": "狗狗币",
    "ORDI": "Ordinals",
    "ETH": "以太坊",
}


def test_no_request_of_a_real_replay_holds_a_coin_a_price_a_date_or_a_balance(
    rig, shared, tmp_path, monkeypatch
):
    (data := tmp_path / "data").mkdir()
    for coin in COINS:
        name = f"{coin}USDT-15m.csv.gz"
        (data / name).symlink_to(shared / "data/candles" / name)
    histories = read_data(data).histories
    since = max(int(history.candles.time[0]) for history in histories) + 30 * DAY
    until = since + 10 * DAY
    notes = []
    for history in histories:
        coin, price = history.symbol[:-4], history.candles.close[history.candles.closed_by(since)]
        text = (
            f"{COINS[coin]} ({history.symbol}) was at ${price} on {iso(since)[:10]}, like Bitcoin."
        )
        notes.append(
            {
                "received": since,
                "expires": "10d",
                "symbol": coin,
                "source": f"{coin} desk",
                "text": text,
            }
        )
        levels = "".join(
            f"{time},{1000 + time // DAY % 7}\n" for time in range(since - DAY, until, DAY // 24)
        )
        (data / f"{history.symbol}-open-interest.csv").write_text(
            f"timestamp,open_interest\n{levels}"
        )
    (data / "notes.jsonl").write_text("\n".join(map(json.dumps, notes)))
    rig.model.script = faithful
    for name, value in (rig.model.env(samples=1) | {"KESTREL_PAPER__BALANCE": "76543"}).items():
        monkeypatch.setenv(name, value)

    out = tmp_path / "out"
    done = kestrel(
        "replay",
        "--data",
        data,
        "--out",
        out,
        "--home",
        rig.home.root,
        "--since",
        iso(since),
        "--until",
        iso(until),
    )

    assert done.returncode == 0, done.stderr
    rulings = [request for request in rig.model.requests if request.is_ruling]
    assert len(rulings) >= 10
    assert all(request.line("Note 1") for request in rulings)
    assert any(request.line("Open interest") for request in rulings)
    sent = "\n".join(json.dumps(request.body, ensure_ascii=False) for request in rig.model.requests)
    said = "\n".join(request.system + request.brief for request in rig.model.requests)
    names = "|".join((*COINS, *COINS.values(), "Bitcoin"))
    assert not re.findall(rf"(?<![a-z])(?:{names})(?![a-z])|USDT|\$|76,?543", sent, re.IGNORECASE)
    assert not re.findall(r"\b20[0-9]{2}\b|[0-9]{9}", said)
    # A price could pass for any number, so each must stand where a relative measure does.
    relative = (
        r"score \d+( of 100)?|[-+]?[\d.]+(%|x| ATRs| times|h old)"
        r"|^RSI.14. on 15m candles: \d+$|up to \d+ hours"
        r"|\d+[- ](hour|day|bar|candle)|\b(72|24|8|4)h|^Note \d"
        r"|(trend|extension) [-+]\d+\.\d\b"
    )
    for request in rulings:
        assert not re.search(r"\d", re.sub(relative, "", request.brief, flags=re.MULTILINE))
    written = b"".join(path.read_bytes() for path in (*rig.frozen, *out.iterdir()))
    assert KEY not in f"{written} {done.stdout} {done.stderr}"
