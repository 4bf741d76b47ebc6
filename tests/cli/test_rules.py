import json
from pathlib import Path

import pytest

from tests.support.builders import FIRST_RULES, shipped_book
from tests.support.command import kestrel
from tests.support.rule_files import copy_rules, edit

CASES = Path(__file__).parents[1] / "cases"
CASE = {"side": "long", "score": 75, "entry": 100, "stop": 95}
YES = {"reason": "Fine.", "ruling": "PROCEED", "score_delta": 10, "confidence": 0.7}


@pytest.fixture
def home(tmp_path):
    copy_rules(tmp_path / "rules")
    return tmp_path


def try_cases(home, *lines, encoding="utf-8"):
    text = "\r\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    (home / "cases").write_bytes(text.encode(encoding))
    return kestrel("rules", "try", "--cases", home / "cases", "--json", "--home", home)


@pytest.mark.parametrize("name", ["rules.jsonl", "replies.jsonl"])
def test_every_case_passes_through_the_command(home, name):
    rules = "--rules", FIRST_RULES, "--home", home
    done = kestrel("rules", "try", "--cases", CASES / name, "--json", *rules)

    cases = map(json.loads, (CASES / name).read_bytes().splitlines())
    for case, result in zip(cases, map(json.loads, done.stdout.splitlines()), strict=True):
        assert {key: result[key] for key in case["expect"]} == case["expect"], case["name"]


def test_a_case_gets_the_same_result_whatever_it_expects(home):
    cases = (CASE | {"reply": YES, "expect": {"outcome": want}} for want in ("vetoed", "approved"))
    first, second = try_cases(home, "", "# a note", *cases, encoding="utf-16").stdout.splitlines()
    assert first == second


@pytest.mark.parametrize(
    ("value", "outcome"), [("flat", "below_threshold"), ("insufficient", "escalated")]
)
def test_readings_count_as_they_do_in_the_engine(home, value, outcome):
    reply = YES | {"readings": {"trend": {"evidence": "", "value": value}}}
    assert json.loads(try_cases(home, CASE | {"reply": reply}).stdout)["outcome"] == outcome


def test_every_bad_case_is_told_by_its_line_and_none_is_run(home):
    good = CASE | {"reply": YES}
    bad = {
        "not JSON": "{",
        "not an object": "[]",
        "nested too deeply": "[" * 100_000,
        "duplicate key 'side'": '{"side": "long", "side": "short"}',
        "reply: this key is missing": CASE,
        "did you mean 'losing_streak'?": good | {"losing_streek": 3},
        "-1 is too low": good | {"consecutive_veto": -1},
        "a short's stop lies above": good | {"side": "SHORT"},
        "not a finite number": good | {"entry": float("nan")},
        "not a whole number": good | {"score": 80.5},
    }
    done = try_cases(home, good, *bad.values())

    assert (done.returncode, done.stdout) == (2, "")
    for line, (said, told) in enumerate(zip(bad, done.stderr.splitlines(), strict=True), 2):
        assert told.startswith(f"{home}/cases:{line}: ")
        assert said in told


def test_an_array_of_cases_is_one_mistake(home):
    (told,) = try_cases(home, json.dumps([CASE], indent=2)).stderr.splitlines()
    assert "this is a JSON array" in told


def test_a_sentence_shows_its_words_and_what_they_do(home):
    done = kestrel(
        "rules", "try", "Fair risk/reward;\x1b OVER-SOLD，有风险", "--side", "short", "--home", home
    )
    assert done.stdout.splitlines() == [
        r"Fair risk/reward;\x1b [OVER-SOLD]，有[风险]",
        "",
        "risk words  risk, oversold",
        "outcome     approved (score 100, threshold 80)",
        "size        60% of a clean approval's",
        "stop-loss   15% closer: a short at 100 has it at 104.25, not 105",
        "logged      F-072: PROCEED with risk words: ['risk', 'oversold'] -> auto-tightening",
    ]


def test_chinese_typed_under_an_ascii_locale_is_still_read(home):
    typed = "有风险".encode().decode("ascii", "surrogateescape")
    assert kestrel("rules", "try", typed, "--home", home).stdout.startswith("有[风险]")


def test_a_sentence_can_be_tried_on_rules_that_are_not_yet_in_force(home):
    draft = copy_rules(home / "draft")
    copy_rules(draft / "rules")
    edit(draft / "risk_lexicon.yaml", "  risk: [", "  thin: [thin]\n  risk: [")
    arguments = "rules", "try", "A thin case.", "--losing-streak", 3, "--home", home

    assert "size        unchanged" in kestrel(*arguments).stdout
    result = json.loads(kestrel(*arguments, "--rules", draft, "--json").stdout)
    assert result["matches"] == [{"term": "thin", "start": 2, "end": 6, "text": "thin"}]
    assert (result["position_scale"], result["stop"]) == (0.5, 96)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["try"], "either a sentence"),
        (["try", "risk", "--cases", "x"], "either a sentence"),
        (["try", " "], "blank"),
        (["try", "风险".encode("gbk").decode(errors="surrogateescape")], "not UTF-8"),
        (["try", "risk", "--side", "up"], "'long' or 'short'"),
        (["try", "--cases", "nowhere"], "nowhere: No such file"),
        (["try", "--cases", "/dev/null"], "no cases"),
        (["check", "nowhere"], "no such folder"),
        (["check", "--home", "nowhere"], "no such home"),
    ],
)
def test_a_wrong_call_says_why(home, monkeypatch, arguments, said):
    monkeypatch.chdir(home)
    done = kestrel("rules", *arguments)
    assert done.returncode == 2
    assert said in done.stderr


def test_the_shipped_files_have_no_mistake_and_check_says_that_they_are_what_it_read(tmp_path):
    done = kestrel("rules", "check", "--home", tmp_path)
    assert (done.returncode, done.stdout.count("the packaged default")) == (0, 2)
    assert shipped_book().hash in done.stdout


def test_check_tells_of_rules_settings_strays_and_prompt_words_at_once(home):
    def edited(name, old, new):
        return f"rules/{name}.yaml:{edit(rules / f'{name}.yaml', old, new)}"

    rules = home / "rules"
    (home / "config").mkdir()
    (home / "config/kestrel.yaml").write_text("# mine\nmood: paper\n")
    for name in ("limits.yml", "limits.yaml~", ".limits.yaml.swp", "limits.yaml.bak"):
        (rules / name).write_text("leverage: 1\n")
    edit(rules / "risk_lexicon.yaml", "ignore: [", "ignore: [riskier, ")
    expected = {
        "config/kestrel.yaml:2": "did you mean 'mode'?",
        "rules/limits.yml:1": "meant to be limits.yaml",
        edited("risk_lexicon", "riskier", "riskier"): "never",
        edited("rubric", "Does the 4", "Risky? Does the 4"): "Risky",
        edited("rubric", "value: stretched", "value: oversold"): "echo",
        edited("rubric", "crowding:", "crowd_risk:"): "'risk'",
        edited("rubric", "they favour the trade", "无风险"): "风险",
        edited("threshold", "floor: 60", "floor: 90"): "above",
    }

    done, as_json = kestrel("rules", "check", home), kestrel("rules", "check", home, "--json")

    *lines, total = done.stderr.splitlines()
    assert (done.returncode, as_json.returncode, total) == (2, 2, "8 mistakes.")
    for (place, said), told in zip(expected.items(), lines, strict=True):
        assert told.startswith(f"{home}/{place}: ")
        assert said in told
    result = json.loads(as_json.stdout)
    assert [f"{m['file']}:{m['line']}: {m['message']}" for m in result["mistakes"]] == lines
    assert (result["ok"], result["rules_hash"]) == (False, None)


def test_a_lexicon_word_in_the_operators_instructions_is_a_mistake(home, monkeypatch):
    (home / "config").mkdir()
    (home / "config/kestrel.yaml").write_text("advisor:\n  instructions: Shun overbought coins.\n")
    in_file = kestrel("rules", "check", "--home", home)
    monkeypatch.setenv("KESTREL_ADVISOR__INSTRUCTIONS", "周末要谨慎")
    in_variable = kestrel("rules", "check", "--home", home)

    assert in_file.returncode == 2
    assert "kestrel.yaml:2: advisor.instructions: 'overbought' is a lexicon word" in in_file.stderr
    assert "KESTREL_ADVISOR__INSTRUCTIONS: advisor.instructions: '谨慎'" in in_variable.stderr


def test_a_lexicon_word_in_a_variant_of_the_rubric_is_a_mistake(home):
    own = """  readings:
    mood:
      fact: notes
      question: Are traders worried?
      values: [{value: calm, when: no, points: 0}, {value: tense, when: yes, points: -1}]
"""
    edit(home / "rules/rubric.yaml", "\ncounter_signal:\n", f"\ncounter_signal:\n{own}")

    assert "'worried' is a lexicon word" in kestrel("rules", "check", "--home", home).stderr
