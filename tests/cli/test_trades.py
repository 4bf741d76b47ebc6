"""`kestrel approve`, `trades` and `--version`, and what the operator is told on the way."""

import csv
import json
import re
from decimal import Decimal

import pytest

from kestrel.domain.times import DAY, HOUR, MINUTE, iso, parse_time
from kestrel.journal.commands import latest_commands
from kestrel.journal.database import read_journal
from kestrel.reports.trades import COLUMNS, FILL_COLUMNS, trades_csv
from tests.loopback.model import says
from tests.support.command import kestrel
from tests.support.daemon import Rig
from tests.support.escalation import escalate
from tests.support.inbox import Inbox


def test_an_approved_trade_from_its_alert_to_the_tax_return(tmp_path):
    doubtful = says(reason="Overheated, with some risk.")
    with Inbox() as inbox, Rig(tmp_path, model=doubtful, alerts__urls=inbox.apprise_url) as rig:
        symbol = escalate(rig)["symbol"]
        assert re.search(rf"1  {symbol} short  alarming_note  until", rig.kestrel("status").stdout)
        assert rig.kestrel("approve", 1).returncode == 0
        assert rig.kestrel("approve", 1, "--refuse").returncode == 2
        (held,) = json.loads(rig.kestrel("trades", "--json").stdout)
        assert (held["seq"], held["state"], held["r"]) == (2, "open", None)
        rig.kestrel("halt", "--reason", "lunch")
        rig.until_logged("Halted")
        rig.stop()
        assert "not running" in rig.kestrel("approve", 1).stderr
        rig.start().kestrel("close", symbol)
        rig.until_logged("Closed")
        rig.kestrel("resume")
        rig.until_logged("Resumed")
        rig.stop()

    escalated, filled, halted, closed, resumed = inbox.lines()
    assert re.match(r"Decision 1: .* Entry near \d+\.\d{1,4}, .*hacked.*approve 1`", escalated)
    assert re.search(r"at \d+\.\d{1,4}, .* Decision 2\. The operator approved decision 1", filled)
    assert re.search(r"Flinch: 60% of the size, .* Reason: Overheated", filled)
    assert re.fullmatch(r"Closed .* at \d+\.\d{1,4}: .* Decision 2\.", closed)
    assert (halted[:13], resumed[:8]) == ("Halted: lunch", "Resumed:")
    with read_journal(rig.home.journal) as journal:
        given = [(c.kind, c.source) for c in reversed(latest_commands(journal, 9))]
    assert given == [(k, "command line") for k in ("approve", "refuse", "halt", "close", "resume")]

    text = kestrel("trades", "--csv", "--home", tmp_path).stdout
    (row,) = csv.DictReader(text.splitlines())
    size, entry, exit_, gross, fees, funding, net = (
        Decimal(row[name])
        for name in ("quantity", "entry_price", "exit_price", "gross", "fees", "funding", "net")
    )
    assert abs((entry - exit_) * size - gross) + abs(gross - fees - funding - net) < Decimal("1e-6")
    assert fees > 0
    assert f"1 closed trade: {net:+.2f} USDT" in rig.kestrel("trades").stdout
    assert rig.kestrel("trades", "--since", iso(rig.venue.now() + DAY)).stdout == "No trades.\n"
    assert symbol in rig.kestrel("trades", "--since", "9999d").stdout
    assert "escalated in decision 1" in rig.kestrel("explain", symbol).stdout
    for bad in (("--since", "soon"), ("--since", ""), ("--csv", "--json")):
        assert rig.kestrel("trades", *bad).returncode == 2


def test_each_fill_is_as_the_exchange_booked_it(tmp_path):
    with Rig(tmp_path, mode="testnet") as rig:
        venue, setup = rig.venue, rig.sound[0]
        rig.start().step_to(setup.time)
        for share in ("0.25", "0.5", "1"):
            if rig.daemon:
                rig.step("1h")
            else:
                venue.advance_to(venue.now() + HOUR)
            venue.set_price(setup.symbol, round(setup.entry * (1 - Decimal(share) / 100), 2))
            assert rig.kestrel("close", setup.symbol, "--share", share).returncode == 0
            if rig.daemon:
                rig.stop()
        venue.advance_to(venue.now() + MINUTE)
        rig.start().until_logged("Closed")

    fills = json.loads(rig.kestrel("trades", "--fills", "--json").stdout)
    assert tuple(fills[0]) == FILL_COLUMNS
    assert f"(operator) at {fills[-1]['price']}: PnL" in rig.log()
    kinds = [("entry", "sell"), ("partial", "buy"), ("partial", "buy"), ("operator", "buy")]
    assert [(row["fill"], row["action"]) for row in fills] == kinds
    for row, fill in zip(fills, venue.exchange.fills, strict=True):
        told = [float(row[name]) for name in ("quantity", "price", "fees", "gross")]
        booked = map(float, (fill.quantity, fill.price, fill.fee, fill.profit))
        assert told == pytest.approx(list(booked), abs=1e-7)
        assert abs(parse_time(row["time"]) - fill.time) < MINUTE
    (trade,) = json.loads(rig.kestrel("trades", "--json").stdout)
    assert sum(float(row["net"]) for row in fills) == pytest.approx(float(trade["net"]))
    assert "\n2 fills: " in rig.kestrel("trades", "--fills", "--since", fills[2]["time"]).stdout


def test_a_strategys_name_stays_text_in_a_spreadsheet():
    row = dict.fromkeys(COLUMNS, "-1") | {"symbol": "BTCUSDT", "playbook": "=1+1"}
    assert b"BTCUSDT,-1,'=1+1,-1" in trades_csv([row])


def test_a_folder_that_is_no_home_is_not_said_to_have_no_trades(tmp_path):
    assert "not a Kestrel home" in kestrel("trades", "--home", tmp_path).stderr


def test_the_version_is_printed():
    assert re.fullmatch(r"kestrel \d+\.\d+\S*\n", kestrel("--version").stdout)
