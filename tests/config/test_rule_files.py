import os
import re
from decimal import Decimal

import pytest
import yaml

from kestrel.config.rule_files import load_rule_book
from kestrel.domain.errors import InputError
from tests.support.builders import FIRST_RULES, shipped_book
from tests.support.rule_files import copy_rules, edit


@pytest.fixture
def rules(tmp_path):
    return copy_rules(tmp_path / "rules")


def mistakes(rules):
    with pytest.raises(InputError) as refused:
        load_rule_book(rules)
    return str(refused.value).replace(f"{rules}/", "").split("\n")


SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "Notepad's Unicode": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "no last line break": lambda text: text.rstrip().encode(),
    "tabs that indent nothing": lambda text: text.replace("\n\n", "\n\t\n\t# note\n").encode(),
    "pasted no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "document markers": lambda text: f"---\n{text}...\n---\n".encode(),
    "block style": lambda text: yaml.safe_dump(yaml.safe_load(text), sort_keys=False).encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_load_the_same_however_they_were_saved(rules, save):
    for path in rules.iterdir():
        path.write_bytes(save(path.read_text(encoding="utf-8")))
    assert load_rule_book(rules).hash == shipped_book().hash


def test_values_load_the_same_however_they_are_spelt(rules):
    for name, old, new in [
        ("risk_lexicon", "stop_tighten_pct: 15,", "stop_tighten_pct: 15%,"),
        ("risk_lexicon", "position_scale: 0.9}", "position_scale: 90 %}"),
        ("limits", "fee_pct: 0.05", "fee_pct: 5e-2"),
        ("limits", "max_drawdown_pct: 10", "max_drawdown_pct: 010.0％"),
        ("limits", "max_data_age_seconds: 300", "max_data_age_seconds: 3e2"),
        ("limits", "chasing: true", "chasing: Yes"),
        ("threshold", "base: 80", "base: ８０"),
        ("threshold", "floor: 60", "floor: '060'"),
        ("threshold", "min_confidence: 0.5", "min_confidence: 50%"),
        ("rubric", "fact: funding", "fact: Ｆunding"),
        ("rubric", "points: -8", "points: −8"),
    ]:
        edit(rules / f"{name}.yaml", old, new)
    assert load_rule_book(str(rules)).hash == shipped_book().hash


def test_words_that_yaml_would_take_for_other_things_stay_words(rules):
    edit(rules / "risk_lexicon.yaml", "  risk: [", "  no: [no, ON, null, 010, 12:30]\n  risk: [")
    assert load_rule_book(rules).risk_lexicon.terms["no"] == ("no", "ON", "null", "010", "12:30")


def test_anchors_and_merges_work(rules):
    edit(rules / "risk_lexicon.yaml", "- {words: 1,", "- &mild {words: 1,")
    edit(rules / "risk_lexicon.yaml", "{words: 2, stop_tighten_pct: 15,", "{<<: *mild, words: 2,")
    tier = load_rule_book(rules).risk_lexicon.tiers[1]
    assert (tier.words, tier.stop_tighten_pct, tier.position_scale) == (2, 5, Decimal("0.6"))


QUESTIONABLE = (
    "[questionable, doubtful, dubious, unconvincing, 存疑, 可疑,\n    not convinced, "
    "not fully convinced, unconvinced, some doubt, casts doubt, doubts, skeptical, sceptical]"
)
MISTAKES = {
    "threshold": [
        ("floor:", "flor:", "unknown key 'flor': did you mean 'floor'?"),
        ("base:", "BASE:", "did you mean 'base'?"),
        ("step: 5", "colour: red\nstep: 5", "unknown key 'colour': .* base, step, every"),
        ("every: 5", "base: 70\nevery: 5", "duplicate key 'base', already on line 6"),
        ("floor: 60", "floor: 90", "floor: 90 is above the base of 80: lower it"),
        ("every: 5", "every: 0", "every: 0 is too low: it must be at least 1"),
        ("base: 80", "base: 80.5", "not a whole number"),
        ("base: 80", "base: 80%", "is a percentage, and this is not"),
        ("base: 80", "base: true", "not a number"),
        ("base: 80", "base: 80#x", "space before the #"),
        ("base: 80", "base:", "base: this is empty"),
        ("base: 80", "base: [80]", "must be a single value"),
        ("step: 5", "step:5", "no space follows the colon"),
        ("step: 5", "step：5", "colon is full-width"),
        ("step: 5", "step = 5", "write `key: value`"),
        ("step: 5", "\tstep: 5", "indented with a tab"),
        ("step: 5", "  step: 5", "not valid YAML .* indentation"),
        ("step: 5", "=======\nstep: 5", "merge conflict"),
        ("step: 5", "step: !!python/name:os.getpid", "YAML tag"),
        ("# yaml-", "```yaml\n# yaml-", "Markdown fence"),
        ("step: 5", "step: *five", "has no anchor"),
        ("step: 5", "step: 5\0", r"control character U\+0000"),
        ("step: 5", "step: " + "[" * 30, "nested too deeply"),
        ("min_confidence: 0.5", "min_confidence: .nan", ".nan is not a finite number"),
        ("min_confidence: 0.5", "min_confidence: inf", "inf is not a finite number"),
        ("min_confidence: 0.5", "min_confidence: 0,5", "the comma in 0,5 could mark decimals"),
    ],
    "risk_lexicon": [
        ("scale: 0.9}", "scale: 1.5}", "position_scale: 1.5 is too high: it must be at most 1"),
        ("scale: 0.9}", "scale: 0,9}", "the comma in 0,9"),
        ("scale: 0.9}", "scale: .NaN}", "not a finite number"),
        ("scale: 0.9}", "scale: 0.9", "not valid YAML .* brackets"),
        ("pct: 5,", "pct: -5,", "stop_tighten_pct: -5 is too low: it must be at least 0"),
        ("pct: 20,", "pct: 100,", "it must be under 100"),
        ("pct: 15,", "pct: 4,", "4 is looser than the tier before.* at least 5"),
        ("scale: 0.6}", "scale: 0.95}", "0.95 is looser than the tier before.* at most 0.9"),
        ("words: 2,", "words: 1,", "by rising words"),
        ("words: 2, ", "", "tiers.words: this key is missing"),
        (QUESTIONABLE, "[]", "terms.questionable: this is empty"),
        (QUESTIONABLE, "questionable", "must be a list"),
        ("存疑, 可疑", "存疑，可疑", "read as one form"),
        ("存疑", "“存疑”", "curly quotes"),
        ("存疑", '"??"', "garbled"),
        ("存疑", "é£Žé™©", "garbled"),
        ("存疑", '" - "', "blank"),
        ("  cautious:", "\u3000cautious:", "full-width space"),
    ],
    "limits": [
        ("fee_pct: 0.05", "fee_pct: 1e-999999999", "far too large"),
        ("fee_pct: 0.05", "fee_pct: 0.05 USDT", "with no unit"),
        ("seconds: 300", "seconds: 1,000", "decimals or thousands"),
        ("chasing: true", "chasing: maybe", "neither true nor false"),
    ],
    "playbooks": [
        ("weights:  ", "atr_bars: 3\nweights:  ", "indent it under indicators"),
        ("weights:  ", "breakout.long: true\nweights:  ", "put `long:` under `breakout:`"),
    ],
    "rubric": [
        ("fact: funding", "fact: fundng", r"did you mean 'funding'\?"),
        ("value: flat", "value: Mixed Up", "is not a name"),
        ("value: flat", "value: aligned", "is taken"),
        ("value: flat", "value: insufficient", "is taken"),
        ("at_least: -1, points: -2", "at_least: -1, points: 9", "most to least favourable"),
        ("at_least: -1,", "at_least: 2,", "no number can reach"),
        ("at_least: -1,", "", "only the last value has no bound"),
        ("value: overwhelming,", "value: overwhelming, at_most: 0,", "takes the rest"),
        ("value: neutral,", "value: neutral, at_most: 0,", "reads text, not a number"),
    ],
}


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [pytest.param(name, *case, id=case[2]) for name, cases in MISTAKES.items() for case in cases],
)
def test_a_mistake_is_told_once_with_its_line_and_cause(rules, name, old, new, said):
    line = edit(rules / f"{name}.yaml", old, new)
    (told,) = mistakes(rules)
    assert re.match(rf"{name}.yaml:{line}: .*{said}", told), told


def test_every_mistake_is_told_at_once(rules):
    threshold, lexicon = rules / "threshold.yaml", rules / "risk_lexicon.yaml"
    (rules / "limits.yaml").unlink()
    (rules / "rubric.yaml").write_text("# to do\n")
    expected = [
        "limits.yaml:1",
        f"risk_lexicon.yaml:{edit(lexicon, 'pct: 5,', 'pct: -5,')}",
        f"risk_lexicon.yaml:{edit(lexicon, 'scale: 0.6', 'scale: 1.6')}",
        f"risk_lexicon.yaml:{edit(lexicon, 'pct: 20,', 'pct: 10,')}",
        "rubric.yaml:1",
        *[f"threshold.yaml:{edit(threshold, 'step: 5', 'stpe: -5')}"] * 2,
        f"threshold.yaml:{edit(threshold, 'floor: 60', 'floor: 90')}",
        f"threshold.yaml:{edit(threshold, 'dence: 0.5', 'dence: .nan')}",
    ]
    assert [told.split(": ")[0] for told in mistakes(rules)] == expected


@pytest.mark.parametrize("terms", ["terms: {}", "terms:"])
def test_an_empty_lexicon_is_refused(rules, terms):
    path = rules / "risk_lexicon.yaml"
    path.write_bytes(
        terms.encode() + b"\nshort_terms:" + path.read_bytes().split(b"short_terms:")[1]
    )
    (told,) = mistakes(rules)
    assert told.startswith("risk_lexicon.yaml:1: terms: this is empty")


@pytest.mark.parametrize("name", ["threshold", "limits", "risk_lexicon", "playbooks"])
def test_no_key_of_the_first_release_falls_back_to_a_default(rules, name):
    path = rules / f"{name}.yaml"
    keys = set(yaml.safe_load((FIRST_RULES / path.name).read_bytes()))
    path.write_text("{}")
    assert {told.split(": ")[1] for told in mistakes(rules) if "is missing" in told} == keys


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30)
)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", ":1: the file is empty"),
        (b"---\n", ":1: the file is empty"),
        (b"- base\n", ":1: this must be a block of keys"),
        (
            "base: 80\n# 风险\n".encode("gbk"),
            r":2: this is not UTF-8 \(GBK.*save the file as UTF-8",
        ),
        ("base: 80\n".encode("utf-16")[:-1], ":1: this is .*broken UTF-16"),
        (b"base: 80\n---\nbase: 70\n", ":3: a second document"),
        (b"base: &loop [*loop]\n", ":1: .*no anchor"),
        (b"[base]: 80\n", ":1: a key must be a plain word"),
        (b"<<: 80\n", ":1: << takes a block"),
        (b"#" * 1_000_001, ":1: the file is over 1 MB"),
        (BOMB.encode(), ":6: the aliases expand to over 1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_one_mistake(rules, content, said):
    (rules / "threshold.yaml").write_bytes(content)
    (told,) = mistakes(rules)
    assert re.match("threshold.yaml" + said, told), told


def test_a_missing_file_points_at_a_misnamed_one(rules):
    (rules / "limits.yaml").rename(rules / "limits.yaml.txt")
    assert "rename limits.yaml.txt to limits.yaml" in mistakes(rules)[0]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_what_is_no_plain_file_is_refused_without_waiting_on_it(rules, make):
    (rules / "limits.yaml").unlink()
    make(rules / "limits.yaml")
    assert "not a plain file" in mistakes(rules)[0]


def test_a_flood_of_mistakes_is_cut_short_and_cannot_steer_the_terminal(rules):
    keys = "".join(f'"\\e[2J{n}": []\n' for n in range(300))
    edit(rules / "risk_lexicon.yaml", "terms: ", "terms:\n" + re.sub("(?m)^", "  ", keys))
    told = mistakes(rules)
    assert (len(told), told[-1]) == (101, "... and 200 more")
    assert "\x1b" not in "".join(told)
