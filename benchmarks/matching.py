"""F-072's matching takes time linear in the reason, with a lexicon of 1,000 forms as with 30."""

import random
import string
import sys
import time

from kestrel.config.home import DEFAULTS
from kestrel.config.rule_files import load_rule_book
from kestrel.domain.setup import Side
from kestrel.rules.flinch import Lexicon

SHORT, LONG = 5_000, 80_000
FEW, MANY = 30, 1000
# Quadratic matching would show as 16.
BY_LENGTH = 2
# A pass for each form would show as 33. More forms do cost a little, up to the alphabet's size.
BY_FORMS = 3

REASONS = {
    "English": "Trend and volume agree, the risk/reward is fair, though funding is overheated. ",
    "Chinese": "趋势完好，成交量充足，风险收益比合理，但短线超买，需谨慎。",
    "no risk word": "The 4-hour trend is 1.5 ATRs up, and volume is 2.1 times its mean. ",
    "all risk words": "risk ",
    "near misses": "risk to rewar over bough brisk ",
    "zero-width": "r\u200bi\u200bs\u200bk ",
    "combining marks": "\u0301\u0316",
}


def lexicon_of(forms):
    """Part of the shipped lexicon, filled up with made-up Latin and Chinese forms."""
    values = load_rule_book(DEFAULTS / "rules").risk_lexicon.model_dump()
    values["terms"] = {"risk": ["risk", "风险"], "overheated": ["overheated"], "cautious": ["谨慎"]}
    groups = values["terms"], values["short_terms"]
    shipped = sum(len(own) for terms in groups for own in terms.values())
    draw = random.Random(0)
    chinese = [chr(point) for point in range(0x4E00, 0x9FA6)]
    for n in range(forms - shipped):
        letters, length = (chinese, 2) if n % 2 else (string.ascii_lowercase, 8)
        values["terms"][f"term{n}"] = ["".join(draw.choices(letters, k=length))]
    return Lexicon.model_validate(values)


def seconds_a_character(lexicon, phrase, length):
    reason = (phrase * length)[:length]
    timings = []
    for _ in range(5):
        start = time.process_time()
        for _ in range(LONG // length):
            lexicon.risk_words(reason, Side.SHORT)
        timings.append(time.process_time() - start)
    return min(timings) / LONG


def main():
    few, many = lexicon_of(FEW), lexicon_of(MANY)
    print(f"CPU time a character, as ratios. Long is {LONG:,} characters, short is {SHORT:,}.")
    print(f"{'reason':<16} {'long/short, 30':>15} {'long/short, 1000':>17} {'1000/30 forms':>14}")
    met = True
    for name, phrase in REASONS.items():
        (few_short, few_long), (many_short, many_long) = (
            [seconds_a_character(lexicon, phrase, length) for length in (SHORT, LONG)]
            for lexicon in (few, many)
        )
        ratios = few_long / few_short, many_long / many_short, many_long / few_long
        print(f"{name:<16} {ratios[0]:>15.2f} {ratios[1]:>17.2f} {ratios[2]:>14.2f}")
        met &= max(ratios[:2]) <= BY_LENGTH and ratios[2] <= BY_FORMS
    print(f"At most {BY_LENGTH} by length and {BY_FORMS} by forms: {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
