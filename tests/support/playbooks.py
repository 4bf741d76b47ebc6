"""Custom playbooks for tests, and the shipped examples as an operator would turn them on."""

import re

import numpy as np

from kestrel.scanner.custom import COLUMNS
from kestrel.scanner.expressions.parser import Vocabulary, parse_number
from kestrel.scanner.expressions.terms import Evaluator
from kestrel.scanner.playbooks import BUILT_IN_PLAYBOOKS, Playbooks
from tests.support.builders import shipped_book
from tests.support.rule_files import edit


def term_of(text):
    return parse_number(text, Vocabulary(COLUMNS, {"n": 3}))


def evaluated(text, candles):
    """The expression at every candle."""
    term = term_of(text)
    columns = {
        name: np.concatenate((np.full(back, np.nan), getattr(candles, name)))[None]
        for name, back in term.reads.items()
    }
    return Evaluator(columns, 1).last(term, len(candles))[0]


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
    path.write_text(f"{head}custom:{re.sub('(?m)^# ?', '', examples)}", encoding="utf-8")


def turn_off_built_in(rules):
    for _ in BUILT_IN_PLAYBOOKS:
        edit(rules / "playbooks.yaml", "enabled: true ", "enabled: false")
