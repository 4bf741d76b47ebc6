"""Custom playbooks for tests, and the shipped examples as an operator would turn them on."""

import re

from kestrel.config.home import DEFAULTS
from kestrel.domain.market import History
from kestrel.scanner.custom import COLUMNS
from kestrel.scanner.evaluation import Batch, Scope
from kestrel.scanner.expressions.parser import Vocabulary, parse
from kestrel.scanner.expressions.terms import reach
from kestrel.scanner.playbooks import BUILT_IN_PLAYBOOKS, Playbooks
from kestrel.scanner.scan import rank, scan_universe
from tests.support.builders import shipped_book
from tests.support.rule_files import copy_rules, edit


def scan(history, playbooks, since=0, facts=None):
    """One symbol's setups at every close from `since` on, in a cycle's order."""
    setups = scan_universe(Scope(playbooks, [history], facts), since)
    return sorted(setups, key=lambda setup: (setup.time, *rank(setup)))


def term_of(text):
    return parse(text, Vocabulary(COLUMNS, {"n": 3})).term


def window_of(text, timeframe):
    """How many candles the expression says that it rests on, also where a bar is unfinished."""
    times = (time + span - timeframe for (span, _), time in reach(term_of(text), timeframe).items())
    return max(times, default=timeframe) // timeframe


def evaluated(text, candles, **others):
    """The expression at every candle of ONEUSDT. `others` are the candles of other coins."""
    coins = {"ONE": candles} | others
    universe = tuple(History(f"{coin}USDT", own) for coin, own in coins.items())
    batch = Batch(Scope(shipped_book().playbooks, universe), universe[:1])
    return batch.on(candles.timeframe).last(term_of(text), len(candles))[0]


def only(custom, **changes):
    """The shipped playbooks.yaml with `custom`, and the built-in playbooks turned off."""
    values = shipped_book().playbooks.model_dump()
    for name in BUILT_IN_PLAYBOOKS:
        values[name]["enabled"] = False
    return Playbooks.model_validate(values | {"custom": custom} | changes)


def add_custom(rules, text):
    """Append to playbooks.yaml, and give the line of `custom:`."""
    path = rules / "playbooks.yaml"
    before = path.read_text(encoding="utf-8")
    path.write_text(f"{before}custom:\n{text}\n", encoding="utf-8")
    return before.count("\n") + 1


def turn_on_examples(rules):
    path = rules / "playbooks.yaml"
    head, examples = path.read_text(encoding="utf-8").split("# custom:")
    examples, rest = examples.split("\n\n", 1)
    path.write_text(f"{head}{rest}custom:{re.sub('(?m)^# ?', '', examples)}\n", encoding="utf-8")


def turn_off_built_in(rules):
    _switch_built_in(rules, "false")


def turn_on_built_in(rules):
    """As live mode, or a home with a strategy of its own, needs it."""
    _switch_built_in(rules, "true")


def _switch_built_in(rules, value):
    for _ in BUILT_IN_PLAYBOOKS:
        edit(rules / "playbooks.yaml", "# enabled: true ", f"enabled: {value} ")


def examples():
    """The text of each playbook in docs/guide/examples.md, by name."""
    page = (DEFAULTS / "docs/guide/examples.md").read_text(encoding="utf-8")
    found = re.finditer(r"^  (\w+):\n(?:    .*\n)+", page, re.MULTILINE)
    return {match[1]: match[0] for match in found}


def home_with(folder, *playbooks):
    """The shipped rules in `folder`/home, with these custom playbooks."""
    add_custom(rules := copy_rules(folder / "home/rules"), "\n".join(playbooks))
    return rules
