"""Real freqtrade, as `trade --dry-run` on the loopback exchange, behind a real `kestrel run`."""

import json
import shutil
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import numpy as np
import pytest

from kestrel.domain.market import Candles, History, Series
from kestrel.domain.times import DAY, HOUR, MINUTE
from kestrel.journal.database import read_journal
from kestrel.journal.results import decided
from tests.loopback.model import says
from tests.loopback.venue import LoopbackVenue
from tests.support.command import kestrel
from tests.support.daemon import Rig, until
from tests.support.freqtrade import freqtrade_venv
from tests.support.inbox import free_port
from tests.support.rule_files import edit
from tests.support.signals import SECRET

pytestmark = [pytest.mark.freqtrade, pytest.mark.timeout(900)]

SCRIPT = Path(__file__).with_name("support") / "freqtrade_bot.py"
DOUBTFUL, VETOED = {"BTC": "long", "ETH": "short", "UNI": "long"}, {"XRP": "long", "ADA": "short"}
FIRST = {**DOUBTFUL, **VETOED, "SOL": "long", "BNB": "short", "DOT": "long", "LTC": "long"}
"""The strategy's own callback turns down LTC. UNI's smaller stake is under its minimum."""
COINS = (*FIRST, "LINK", "AVAX", "TRX")


def calm(symbol, now, step=15 * MINUTE):
    """A ripple around 100 that the rubric has nothing against, and that ends an hour ago."""
    times = np.arange(now // DAY * DAY - 20 * DAY, now + DAY, step)
    moving = times < now - HOUR
    close = 100 + 0.2 * np.sin(np.arange(len(times))) * moving
    opens = np.roll(close, 1)
    high, low = np.maximum(opens, close) + 0.2 * moving, np.minimum(opens, close) - 0.2 * moving
    candles = Candles(step, times, opens, high, low, close, np.full(len(times), 1000.0))
    settled = times[:: 8 * HOUR // step]
    return History(symbol, candles, Series(settled, np.zeros(len(settled))))


def by_note(request):
    if "Marker one" in request.brief:
        return says(reason="There is some risk, so be cautious.")(request)
    return says("VETO" if "Marker two" in request.brief else "PROCEED")(request)


class Bot:
    def __init__(self, folder, venue, gate=None, url=None, **order_types):
        """`gate` is the file that `kestrel init` wrote. Without it, the strategy runs alone."""
        self.folder, self.orders, self.process = folder, {}, None
        (strategies := folder / "strategies").mkdir(parents=True)
        text, self.strategy = SCRIPT.read_text(), "Gated" if gate else "Steered"
        if gate:
            shutil.copy(gate, strategies)
            text += "from kestrel_gate import KestrelGate\nclass Gated(KestrelGate, Steered):\n"
            text += f"    kestrel_url = {url!r}\n"
        (strategies / "mine.py").write_text(text)
        tuned = {"strategy_name": "Steered", "params": {"buy": {"stake": 800}}}
        (strategies / "mine.json").write_text(json.dumps(tuned))
        routes = {"fapiPublic": "fapi/v1", "fapiPublicV2": "fapi/v2", "fapiData": "futures/data"}
        ccxt = {
            "urls": {"api": {name: f"{venue.url}/{path}" for name, path in routes.items()}},
            "options": {"fetchMarkets": {"types": ["linear"]}, "fetchCurrencies": False},
            "enableRateLimit": False,
        }
        pairs = [f"{coin}/USDT:USDT" for coin in COINS]
        pricing = {"price_side": "other", "use_order_book": True, "order_book_top": 1}
        market = dict.fromkeys(("entry", "exit", "stoploss"), "market")
        config = {
            **{"dry_run_wallet": 100_000, "stake_currency": "USDT", "stake_amount": 1000},
            **{"trading_mode": "futures", "margin_mode": "isolated", "max_open_trades": -1},
            **{"entry_pricing": pricing, "exit_pricing": pricing, "initial_state": "running"},
            "order_types": market | {"stoploss_on_exchange": False} | order_types,
            "exchange": {
                "name": "binance",
                "enable_ws": False,
                "pair_whitelist": pairs,
                "ccxt_config": ccxt,
            },
            "pairlists": [{"method": "StaticPairList"}],
            "internals": {"process_throttle_secs": 1},
        }
        (folder / "config.json").write_text(json.dumps(config))
        self.order()

    def start(self):
        command = freqtrade_venv() / "bin/python", "-I", SCRIPT, "trade", "--dry-run"
        options = "--userdir", ".", "--config", "config.json", "--strategy", self.strategy
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*command, *options], cwd=self.folder, stdout=log, stderr=log,
                env={"KESTREL_WEBHOOK__SECRET": SECRET, "OPENBLAS_NUM_THREADS": "1"},
            )  # fmt: skip

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def order(self, **orders):
        self.orders |= orders
        (draft := self.folder / "draft").write_text(json.dumps(self.orders))
        draft.replace(self.folder / "orders.json")

    def until(self, condition, what):
        def holds():
            assert self.process.poll() is None, (self.folder / "log").read_text()[-3000:]
            return condition()

        return until(holds, f"{what}: see {self.folder}/log", seconds=180)

    def loop(self, times=3):
        (loops := self.folder / "loops").touch()
        then = loops.stat().st_size + times
        self.until(lambda: loops.stat().st_size >= then, "its loop")

    def rows(self, query):
        path = self.folder / "tradesv3.dryrun.sqlite"
        with closing(sqlite3.connect(path, timeout=30)) as database:
            database.row_factory = sqlite3.Row
            return database.execute(query).fetchall()

    def trades(self):
        """By coin, from its own database."""
        rows = self.rows("SELECT * FROM trades WHERE amount > 0")
        assert len({row["base_currency"] for row in rows}) == len(rows)
        return {row["base_currency"]: dict(row) for row in rows}

    def until_open(self, *coins):
        def held():
            return {coin for coin, trade in self.trades().items() if trade["is_open"]}

        self.until(lambda: held() == set(coins), f"trades in just {coins}")


@contextmanager
def impostor(port):
    """Answers on Kestrel's port with whatever the test puts in the dict that it gives."""
    replies = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            status, body = replies.get(self.path, (500, "Internal Server Error"))
            replies["asked"] = {*replies.get("asked", ()), self.path}
            self.send_response(status)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield replies
        finally:
            server.shutdown()


class Scene:
    def __init__(self, root, stack):
        self.root, self.stack, self.port, now = root, stack, free_port(), round(time.time() * 1000)
        assert kestrel("init", root / "home", "--preset", "freqtrade").returncode == 0
        edit(root / "home/config/kestrel.yaml", "port: 8740", f"port: {self.port}")
        histories = [calm(f"{coin}USDT", now) for coin in COINS]
        self.venue = stack.enter_context(LoopbackVenue(histories, start=now, check_rate=False))
        self.venue.set_terms("UNIUSDT", min_notional=1100)
        self.venue.advance_to(round(time.time() * 1000))
        settings = {"webhook__secret": SECRET, "advisor__samples": 1, "lessons__enabled": False}
        rig = Rig(root / "home", histories=histories, venue=self.venue, model=by_note, **settings)
        self.rig = stack.enter_context(rig)
        rig.env = {
            k: v
            for k, v in rig.env.items()
            if not k.endswith(("EXCHANGE__API_KEY", "EXCHANGE__SECRET"))
        }
        rig.env["KESTREL_EXCHANGE__POLL_SECONDS"] = "0.5"

    def start(self):
        self.rig.start(process=True)
        for text, coins in (("Marker one.", DOUBTFUL), ("Marker two.", VETOED)):
            for coin in coins:
                assert self.rig.kestrel("note", "add", text, "--symbol", coin).returncode == 0

    def bot(self, name, gated=True, **order_types):
        gate = (self.rig.home.root / "kestrel_gate.py", f"http://127.0.0.1:{self.port}")
        bot = Bot(self.root / name, self.venue, *gate * gated, **order_types)
        self.stack.callback(bot.close)
        bot.start()
        return bot

    def switch(self, old, new):
        edit(self.rig.home.rules / "signals.yaml", f"gate: {old}", f"gate: {new}")

    def post(self, route, **fields):
        url, body = (
            f"http://127.0.0.1:{self.port}/{route}",
            {"secret": SECRET, "strategy": "my_bot"},
        )
        return httpx.post(url, json=body | fields, trust_env=False, timeout=70).json()

    def reported(self):
        """Each reported result by coin, as a return without leverage."""
        with read_journal(self.rig.home.journal) as database:
            return {
                each.setup.symbol[:-4]: result.r
                * float(abs(each.setup.stop / each.setup.entry - 1))
                for each, result in decided(database)
                if result and result.reported
            }

    def until_reported(self, bot, *coins):
        self.rig.until(lambda: self.reported().keys() == set(coins), f"the results of {coins}")
        own = {coin: bot.trades()[coin]["close_profit"] / 3 for coin in coins}
        assert self.reported() == pytest.approx(own)


@pytest.fixture
def scene(tmp_path):
    with ExitStack() as stack:
        yield Scene(tmp_path, stack)


def shape(trade):
    """Its stake, and its stop-loss as a percentage from the entry."""
    away = 100 * (trade["stop_loss"] / trade["open_rate"] - 1)
    return round(trade["stake_amount"], -1), round(away, 1)


def test_under_enforce_it_obeys_through_restarts_and_enters_nothing_without_an_answer(scene):
    rig = scene.rig
    scene.switch("observe", "enforce")
    bot = scene.bot("enforced")
    bot.order(DOT="long")
    bot.loop()
    assert bot.trades() == {}, "it has never heard from Kestrel"
    scene.start()
    bot.order(**FIRST)
    bot.until_open("BTC", "ETH", "SOL", "BNB", "DOT")
    bot.close()  # Most likely before the loop in which it labels the last of them.
    bot.order(BTC="add", ETH="held", SOL="add", BNB="held", DOT="held")
    bot.start()
    bot.until(lambda: bot.trades()["SOL"]["stake_amount"] > 1000, "the additions")
    bot.loop()

    assert {coin: shape(trade) for coin, trade in bot.trades().items()} == {
        "BTC": (780, -8.5), "ETH": (480, 8.5),
        "SOL": (1300, -10), "BNB": (800, 10), "DOT": (800, -10)
    }  # fmt: skip
    outcomes = {(r["symbol"][:-4], r["side"], r["outcome"], r["gate"]) for r in rig.records()}
    assert outcomes == {
        (coin, side, "vetoed" if coin in VETOED else "approved", "enforce")
        for coin, side in FIRST.items()
    }

    def stops_out(coin, price):
        """Between the closer stop-loss and the strategy's own."""
        bot.until(
            lambda: (
                scene.venue.set_price(f"{coin}USDT", price) or not bot.trades()[coin]["is_open"]
            ),
            "a stop",
        )
        assert bot.trades()[coin]["exit_reason"] in ("stop_loss", "trailing_stop_loss")

    rig.process.send_signal(signal.SIGSTOP)
    bot.order(LINK="long")
    stops_out("BTC", 91)
    bot.loop(7)  # Longer than a request's time-out.
    rig.stop(signal.SIGKILL)
    stops_out("ETH", 109)
    bot.loop()
    with impostor(scene.port) as replies:
        up = {"status": "ok", "gate": "enforce", "halted": False, "awaited": []}
        yes = {"status": "decided", "enter": True, "scale": 1, "stop_tighten_pct": 0}
        bot.order(SOL="exit")
        bot.loop()
        for ruling in ("<html>", None, yes | {"scale": 2}):
            replies.update({"/gate": (200, up), "/ruling": (200, ruling), "asked": set()})
            bot.until(lambda: "/ruling" in replies["asked"], "its question")
            bot.loop(2)
        # A yes that it holds when a halt comes.
        replies |= {"/gate": (200, up | {"halted": True}), "/ruling": (200, yes), "asked": set()}
        bot.until(lambda: "/gate" in replies["asked"], "its next look")
        bot.order(AVAX="short")
        bot.until(lambda: "/ruling" in replies["asked"], "its question")
        bot.loop(2)
    bot.until_open("BNB", "DOT")
    assert bot.trades().keys() == {"BTC", "ETH", "SOL", "BNB", "DOT"}

    bot.order(AVAX="held", LINK="held", TRX="short")
    bot.loop(2)
    rig.start(process=True)
    bot.until_open("BNB", "DOT", "TRX")
    scene.until_reported(bot, "BTC", "ETH", "SOL")
    assert not scene.venue.requests("entry")
    (own,) = {key.split()[0] for key in scene.post("gate")["awaited"]}
    anothers, unused = (
        f"{prefix} DOT/USDT:USDT 2024-01-01T00:00:00+00:00 short enforce" for prefix in ("b", own)
    )
    for key in (anothers, unused):
        assert scene.post("ruling", id=key, symbol="DOT", action="short", wait=60)["enter"]
    rig.until(lambda: unused not in scene.post("gate")["awaited"], "an unused yes to be dropped")
    assert anothers in scene.post("gate")["awaited"]

    scene.switch("enforce", "observe")
    bot.until_open("BNB", "DOT", "TRX", "UNI", *VETOED)


def test_a_limit_entry_gets_its_closer_stop_on_the_exchange_and_each_change_is_scaled_once(scene):
    scene.switch("observe", "enforce")
    scene.venue.set_terms("UNIUSDT", min_notional=600)
    bot = scene.bot("resting", entry="limit", stoploss_on_exchange=True)
    scene.start()
    bot.order(**DOUBTFUL)
    bot.loop(1)
    bot.until(lambda: len(bot.rows("SELECT * FROM orders")) == 3, "the resting orders")
    assert bot.trades() == {}
    for symbol, price in (("BTCUSDT", 98.9), ("ETHUSDT", 101.1), ("UNIUSDT", 98.9)):
        scene.venue.set_price(symbol, price)
    stops = "SELECT * FROM orders WHERE ft_order_side = 'stoploss' ORDER BY ft_pair"
    bot.until(lambda: len(bot.rows(stops)) == 3, "the stop orders")
    placed = [order["stop_price"] for order in bot.rows(stops)]
    assert placed == pytest.approx([99 * 0.915, 101 * 1.085, 99 * 0.915], rel=0.001)

    # Alone, its 800 would become 1,600, 300 and 100. Scaled, the last is too little to keep.
    bot.order(BTC="double", ETH="trim", UNI="most")
    bot.until(lambda: bot.trades()["BTC"]["stake_amount"] > 500, "the addition")
    bot.loop()
    assert [shape(bot.trades()[coin]) for coin in ("BTC", "ETH")] == [(960, -8.5), (180, 8.5)]
    bot.until_open("BTC", "ETH")
    bot.order(ETH="rest")
    scene.venue.set_price("BTCUSDT", 90.3)
    bot.until_open()
    assert bot.trades()["BTC"]["exit_reason"] == "stoploss_on_exchange"
    scene.until_reported(bot, *DOUBTFUL)


def test_under_observe_it_trades_as_it_does_alone_and_its_results_are_the_scorecards(scene):
    bots = alone, observed = scene.bot("alone", gated=False), scene.bot("observed")
    entered = FIRST.keys() - {"LTC"}

    def both(held, **orders):
        for bot in bots:
            bot.order(**orders)
        for bot in bots:
            bot.until_open(*held)

    for bot in bots:
        bot.loop()
    both({"DOT"}, DOT="long")  # It has never heard from Kestrel, and forgets nothing.
    observed.loop(1)
    observed.close()
    observed.start()
    scene.start()
    scene.rig.until(scene.rig.records, "the late ruling")
    both(entered, **FIRST)
    scene.rig.until(lambda: len(scene.rig.records()) == len(entered), "the rulings")
    scene.rig.stop()
    observed.close()
    observed.start()
    both({*entered, "LINK"}, BTC="add", LINK="short")
    for bot in bots:
        bot.until(lambda bot=bot: bot.trades()["BTC"]["stake_amount"] > 1000, "the addition")
    for coin, price in (("BTC", 91), ("ETH", 109), ("XRP", 103), ("ADA", 102)):
        scene.venue.set_price(f"{coin}USDT", price)
    for bot in bots:
        bot.loop()
    both({"LINK"}, **dict.fromkeys(entered, "exit"))
    scene.rig.start(process=True)

    def facts(bot):
        names = "is_short", "stake_amount", "amount", "open_rate", "stop_loss", "close_rate"
        return {c: [t[n] for n in (*names, "exit_reason")] for c, t in bot.trades().items()}

    assert facts(observed) == facts(alone)
    assert shape(alone.trades()["ETH"]) == (800, 10)
    scene.until_reported(observed, *entered)
    card = json.loads(scene.rig.kestrel("report", "--json").stdout)
    assert (card["gated"]["reported"], card["gated"]["estimated"]) == (len(entered), 0)
    assert card["outcomes"]["vetoed"] == len(VETOED)


def test_with_no_answer_it_observes_only_where_all_that_it_knows_says_so(tmp_path):
    kestrel("init", tmp_path, "--preset", "freqtrade")
    starts = f"""
from kestrel_gate import *
class Bot(KestrelGate):
    config = {{"user_data_dir": ".", "db_url": "sqlite:///one.sqlite"}}
    kestrel_url = "http://127.0.0.1:{free_port()}"
    def __getattr__(self, callback): ...
def start(): return print((guard := Guard(Bot())).link.gate) or guard
file = start().file
file.write_text('{{"gate": "enforce"}}'), start()
file.write_text('{{"gate": "observe"}}')
for rules in ("old_my_bot: {{gate: enforce}}", "my_bot: {{stop_pct: 5, gate: 'enforce'}}"):
    Path(RULES).write_text(rules, "utf-16"), start()
Path(RULES).unlink(), start()
file.write_text("damaged"), start()
file.unlink()
(first := start()).save()
assert start().link.prefix == first.link.prefix
Bot.config["db_url"] = "sqlite:///two.sqlite"
assert start().link.prefix != first.link.prefix
Bot.config["db_url"] = "sqlite://"
for key in ("config_files", "strategy", "bot_name"):
    file, Bot.config[key] = start().file, ["another"]
    assert start().file != file
"""
    command = freqtrade_venv() / "bin/python", "-c", starts
    gates = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert gates == ["observe", "enforce", "observe", "enforce", "observe", *["enforce"] * 10]


def test_a_strategy_that_would_hide_the_gate_is_refused(tmp_path):
    kestrel("init", tmp_path, "--preset", "freqtrade")
    wrong = "from kestrel_gate import *\nclass Gated(IStrategy, KestrelGate): ..."
    command = freqtrade_venv() / "bin/python", "-c", wrong
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "TypeError: KestrelGate must come first" in done.stderr
