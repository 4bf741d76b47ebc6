import json
import pickle
from decimal import Decimal
from pathlib import Path

import pytest

from kestrel.domain.decision import Flinch
from kestrel.domain.setup import Side
from kestrel.rules.flinch import flinch, flinch_lines
from tests.support.builders import book_with, shipped_book


def words(text, side=Side.LONG, **lexicon):
    book = book_with(risk_lexicon=lexicon) if lexicon else shipped_book()
    return list(book.risk_lexicon.risk_words(text, side))


@pytest.mark.parametrize(
    "text",
    [
        *("risk", "RISK!", "Ｒｉｓｋ", "𝐫𝐢𝐬𝐤", "riſk", "de-risk", "high_risk", "risk2", "risk's"),
        *("r\u200bi\u200ds\u2060k", "ri\u00adsk", "ri\u3164sk", "risk\ufe0f", "\ud800risk\0"),
        *("逆势risk较高", "风\u200b险", "a风险b", "⾵險", "рискrisk"),
    ],
)
def test_a_risk_word_is_found_however_it_is_dressed(text):
    assert words(text) == ["risk"]


@pytest.mark.parametrize(
    "text", ["", "brisk", "asterisk", "érisk", "riskß", "b\u200brisk", "ri sk"]
)
def test_a_latin_form_that_touches_a_latin_letter_is_clean(text):
    assert words(text) == []


@pytest.mark.parametrize("gap", [*" -/:–—‑－：／\u00a0\u3000\n"])
def test_a_space_in_a_form_stands_for_one_separator(gap):
    assert words(f"over{gap}bought") == ["overbought"]
    assert words(f"over{gap}{gap}bought") == []


@pytest.mark.parametrize(
    "text", ["Risk:Reward", "reward-to-risk", "風險回報比", "risk reward risk"]
)
def test_an_ignored_phrase_hides_the_words_within_it(text):
    assert words(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "risk. Reward",
        "risk\nReward",
        "risk rewarding",
        "风险收入",
        "risk/reward, and risk",
        "a 30% risk of a reversal",
        "The risk on this trade is high",
        "Main risk: funding",
        "low risk",
    ],
)
def test_what_only_resembles_an_ignored_phrase_still_trips(text):
    assert words(text) == ["risk"]


REASONS = (Path(__file__).parents[1] / "cases/reasons.jsonl").read_bytes().splitlines()


@pytest.mark.parametrize("case", [*map(json.loads, REASONS)])
def test_the_shipped_lexicon_tells_doubt_from_its_look_alikes(case):
    assert bool(words(case["reason"], Side(case["side"]))) == case["doubtful"]


@pytest.mark.parametrize(
    "text",
    ["Risk: 1% of equity", "Up. **Risk**: the stop", "Up\n- Risk: $50", "向上。风险：止损已设"],
)
def test_a_heading_is_no_doubt_but_what_follows_it_may_be(text):
    assert words(text) == []
    assert words(f"{text}, which is risky") == ["risk"]
    assert words("Risk: the stop", headings=[]) == ["risk"]


def test_overbought_worries_a_long_and_oversold_a_short():
    assert [words("overbought, oversold", side) for side in Side] == [["overbought"], ["oversold"]]


def test_a_word_that_reaches_out_of_an_ignored_phrase_counts():
    assert words("高风险收益比", terms={"high": ["高风险"]}) == ["high"]


def test_the_lexicon_is_folded_like_the_text():
    terms = {"street": ["STRASSE"], "thin": ["Ｔhin-Book"], "danger": ["デンジャー"]}
    assert words("straße, thin book, ﾃﾞﾝｼﾞｬｰ", terms=terms) == ["street", "thin", "danger"]


def test_a_term_may_have_further_forms_on_a_short_and_still_counts_once():
    extra = {"short_terms": {"risk": ["squeeze"]}}
    assert words("squeeze", Side.LONG, **extra) == []
    assert words("squeeze risk", Side.SHORT, **extra) == ["risk"]


def test_a_match_points_into_the_text_as_it_was_written():
    text = "ﬃ ㍿ Ｒ\u200bisk, 過熱"
    found = shipped_book().risk_lexicon.matches(text, Side.LONG)
    assert [text[match.start : match.end] for match in found] == ["Ｒ\u200bisk", "過熱"]


def test_more_words_than_the_last_tier_take_the_last_tier():
    reason = "risky, questionable, overbought, overheated"
    doubt = flinch(shipped_book().risk_lexicon, reason, Side.LONG, 0)
    assert (doubt.stop_tighten_pct, doubt.position_scale) == (20, Decimal("0.5"))


def test_a_losing_streak_takes_the_stricter_of_each_value():
    streak = {"losses": 1, "stop_tighten_pct": 40, "position_scale": "0.95"}
    lexicon = book_with(risk_lexicon={"losing_streak": streak}).risk_lexicon
    assert flinch(lexicon, "risk", Side.LONG, 1) == Flinch(("risk",), 40, Decimal("0.9"))


def test_fewer_words_than_the_first_tier_tighten_nothing_and_log_nothing():
    tiers = [{"words": 2, "stop_tighten_pct": 10, "position_scale": "0.5"}]
    doubt = flinch(book_with(risk_lexicon={"tiers": tiers}).risk_lexicon, "risk", Side.LONG, 9)
    assert (doubt, flinch_lines(doubt)) == (Flinch(("risk",)), ())


@pytest.mark.parametrize(("tighten", "scale"), [(-1, 1), (100, 1), (0, "1.01"), (0, 0)])
def test_a_flinch_cannot_hold_a_loosening_value(tighten, scale):
    with pytest.raises(ValueError, match="only tighten"):
        Flinch((), Decimal(tighten), Decimal(scale))


def test_a_used_lexicon_can_be_sent_to_another_process():
    assert words("risk 过热") == ["risk", "overheated"]
    sent = pickle.loads(pickle.dumps(shipped_book()))
    assert sent.risk_lexicon.risk_words("risk 过热", Side.LONG) == ("risk", "overheated")


@pytest.mark.parametrize(
    ("text", "term"),
    [
        ("Taking it with half the usual size.", "go_small"),
        ("务必控制好仓位", "go_small"),
        ("Order books look thin.", "thin_liquidity"),
        ("Confidence is only moderate.", "low_confidence"),
        ("I am not fully convinced.", "questionable"),
        ("The daily does not confirm it.", "mixed"),
        ("能否站稳还有待观察", "mixed"),
        ("It is close to a coin flip.", "borderline"),
        ("The flow gives me pause.", "worried"),
        ("Sound, with two minor cautions.", "cautious"),
        ("Weak breadth tempers the case.", "low_confidence"),
        ("The leader's fall is the main drag.", "drawback"),
        ("Price is somewhat extended.", "stretched"),
        ("Price is rather extended.", "stretched"),
        ("RSI is stretched, though.", "stretched"),
        ("The entry is a touch late.", "stretched"),
        ("It merits a modest trim.", "go_small"),
    ],
)
def test_doubt_is_found_in_its_everyday_wordings(text, term):
    assert words(text) == [term]


def test_the_lexicons_figures_in_the_manual_hold():
    """Each row is a model's label (1 for doubt), the side and the reason."""
    lines = (Path(__file__).parents[1] / "cases/fresh-reasons.tsv").read_text("utf-8").splitlines()
    rows = [line.split("\t") for line in lines]
    found = [label for label, side, reason in rows if words(reason, Side(side))]
    right, doubtful = found.count("1"), sum(label == "1" for label, *_ in rows)
    assert (round(right / len(found), 2), round(right / doubtful, 2)) == (0.84, 0.83)
