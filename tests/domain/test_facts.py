import pytest

from kestrel.domain.errors import InputError
from kestrel.domain.facts import kind_of, make_fact
from kestrel.domain.times import DAY


def test_a_line_gives_the_value_or_says_that_it_is_unknown():
    assert kind_of("stablecoin_change").line(1.234) == "Stablecoin supply: +1.23% over 7 days"
    assert kind_of("stablecoin_change").line(None) == "Stablecoin supply: unknown"
    assert kind_of("etf_flow").line(-120.5) == "Etf flow: -120.5"


def test_an_own_fact_holds_for_a_day_and_takes_any_spelling_of_a_symbol():
    fact = make_fact(5, "whales", 2.0, "sol/usdt", "operator")
    assert (fact.expires, fact.symbol) == (5 + DAY, "SOLUSDT")


@pytest.mark.parametrize(
    ("name", "value", "symbol", "life", "cause"),
    [
        ("ETF flow", 1, None, None, "not a fact's name"),
        ("rsi", 1, None, None, "is taken"),
        ("breadth", 1, None, None, "works out breadth itself"),
        ("fear_greed", 1, "BTC", None, "whole market's"),
        ("top_trader_ratio", 1, None, None, "one coin's"),
        ("own", float("nan"), None, None, "needs a number"),
        ("fear_greed", 250, None, None, "between 0 and 100"),
        ("top_trader_ratio", -1, "BTC", None, "cannot be -1"),
        ("own", 1e300, None, None, "needs a number"),
        ("own", 1, "a/b/c", None, "not a USDT perpetual"),
        ("own", 1, None, 91 * DAY, "90d at most"),
    ],
)
def test_a_bad_fact_is_refused_with_its_cause(name, value, symbol, life, cause):
    with pytest.raises(InputError, match=cause):
        make_fact(0, name, value, symbol, "operator", life)
