"""What this release offers to programs, spelt as the lines of interface.txt are."""

import csv
import dataclasses
import inspect
import json
import re
import shutil
from enum import Enum
from functools import partial
from threading import Event
from typing import get_args

import httpx
import typer
from pydantic import BaseModel

import kestrel
from kestrel.cli.main import COMMANDS, application
from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.domain.times import iso
from kestrel.rules.book import RuleBook
from kestrel.web.feed.app import feed_app
from tests.loopback.model import says
from tests.promises.make_home import HOMES, take_the_upgrade_step
from tests.support.builders import write_candle_files
from tests.support.command import kestrel as run
from tests.support.daemon import Rig
from tests.support.gate import GateRig
from tests.support.mosquitto import Mosquitto, Subscriber
from tests.support.replays import SMALL, replay

_MESSAGES = {
    "note": {"text": "heard"},
    "fact": {"name": "heard", "value": 1},
    "signal": {"strategy": "heard", "symbol": "BTC", "action": "close"},
}


def declared():
    """Python's names, the commands with their flags, the keys of files and the feed's routes."""
    yield from _python()
    yield from _commands(typer.main.get_command(application(COMMANDS)), "kestrel")
    yield from _keys(Settings, "setting ")
    yield from _keys(RuleBook, "rule ")
    yield from (f"route {route.path}" for route in feed_app(None, Event()).routes)


def printed(home, *commands):
    for command in commands:
        done = run(*command.split(), "--json", "--home", home)
        yield from json_keys(re.sub(r" \d+$", "", command), json.loads(done.stdout))


def json_keys(name, value, path=""):
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            yield f"json {name}: {path}{key}"
            yield from json_keys(name, inner, f"{path}{key}.")


def csv_columns(name, text):
    return [f"csv {name}: {column}" for column in next(csv.reader(text.splitlines()))]


def backtested(folder):
    """The keys and columns of a backtest's files."""
    data, signals = write_candle_files(folder / "data", SMALL), folder / "signals.csv"
    fired = iso(SMALL[0].candles.time.item(-200))
    signals.write_text(f"time,symbol,action,strategy\n{fired},{SMALL[0].symbol},long,mine\n")
    done = replay(data, folder, "--signals", signals, "--with-playbooks", "--json")
    yield from json_keys("replay", json.loads(done.stdout))
    for path in (folder / "out").glob("*.csv"):
        yield from csv_columns(path.name, path.read_text("utf-8-sig"))


def served(folder):
    """A running daemon's metrics, and the MQTT topics that it speaks on and listens to."""
    with Mosquitto(folder / "broker") as broker, Subscriber(broker) as follower:
        mqtt = {f"mqtt__{name}": value for name, value in broker.settings().items()}
        with Rig(
            folder / "main",
            model=says("VETO"),
            advisor__input_price=1,
            advisor__output_price=1,
            **mqtt,
        ) as rig:
            rig.start().step_to(rig.sound[0].time)
            for topic in ("public/decisions", "public/status", "private/setups"):
                sent = rig.until(partial(follower.payloads, f"kestrel/main/{topic}"), topic)
                yield f"topic {topic}"
                yield from json_keys(f"topic {topic}", json.loads(sent[0]))
            for kind, fields in _MESSAGES.items():
                follower.publish(f"kestrel/main/{kind}s", json.dumps(fields))
                rig.until(lambda kind=kind: "heard" in rig.kestrel(kind, "list").stdout, kind)
                yield f"topic {kind}s"
            metrics = httpx.get(f"{rig.daemon_status().monitor}/metrics", trust_env=False).text
            yield from (f"metric {name}" for name in re.findall(r"(?m)^kestrel_(\w+)", metrics))


def gated(folder):
    """What a gated bot sends and is told, and what its home then shows."""
    with GateRig(folder) as rig:
        rig.start()
        yield from json_keys("POST /ruling", rig.ask("1"))
        yield from json_keys("POST /gate", rig.post_to("gate").json())
        yield from json_keys("POST /result", rig.report("1", rig.venue.now(), 1, 1, 0).json())
        yield from json_keys("POST /ruling", rig.ask("2", symbol="UNLISTED"))
        yield from json_keys("record", rig.records()[0])
        yield from printed(rig.home.root, "status", "report")


def offered(folder):
    home = shutil.copytree(HOMES / "0.2.0", folder / "home")
    take_the_upgrade_step(Home(home))
    yield from declared()
    yield from printed(home, "status", "explain 1", "report", "trades", "trades --fills")
    yield from printed(home, "log verify", "rules check", "lessons list")
    yield from printed(home, "signal list", "fact list")
    for command in ("trades", "trades --fills"):
        yield from csv_columns(command, run(*command.split(), "--csv", "--home", home).stdout)
    (folder / "backtest").mkdir()
    yield from backtested(folder / "backtest")
    yield from served(folder)
    yield from gated(folder / "gated")


def _python():
    for name in kestrel.__all__:
        thing, prefix = getattr(kestrel, name), f"python kestrel.{name}"
        yield prefix
        if isinstance(thing, type) and issubclass(thing, Enum):
            yield from (f"{prefix}.{member.name} = {member.value}" for member in thing)
        elif inspect.isfunction(thing) or dataclasses.is_dataclass(thing):
            for place, argument in enumerate(inspect.signature(thing).parameters.values(), 1):
                how = "keyword" if argument.kind is argument.KEYWORD_ONLY else f"argument {place}"
                need = "required" if argument.default is argument.empty else "optional"
                yield f"{prefix} {how}: {argument.name}, {need}"


def _commands(command, words):
    yield f"command {words}"
    for parameter in command.params:
        flags = [flag for flag in parameter.opts if flag.startswith("-")]
        for flag in flags or [parameter.name.upper()]:
            yield f"command {words} {flag}{', required' if parameter.required else ''}"
    for name, child in getattr(command, "commands", {}).items():
        yield from _commands(child, f"{words} {name}")


def _keys(model, prefix):
    for name, field in model.model_fields.items():
        blocks = list(_models_in(field.annotation))
        if not blocks:
            yield prefix + name
        for block in blocks:
            yield from _keys(block, f"{prefix}{name}.")


def _models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
