import pytest

from kestrel.advisor.masking import Masker
from kestrel.domain.context import Headline
from kestrel.domain.times import HOUR, parse_time

NOW = parse_time("2024-06-12T15:00:00Z")
MASKER = Masker("SOLUSDT", ["ZORPUSDT"], {"PENDLE": (), "ONDO": ("Ondo Finance", "昂多")}, NOW)


@pytest.mark.parametrize(
    "text",
    [
        "净流出 3400 万美元",
        "Top 10 Web3 games on Layer 2",
        "Fear and greed index falls to 25 as S&P 500 slips",
        "Exchange loses $230 million; 3 wallets hold 45% of it",
        "The SEC (CFTC) has a link to the near term",
    ],
)
def test_what_is_no_coin_price_or_date_stays(text):
    assert MASKER.mask(text, NOW) == text


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Solana (SOL) drops to $142.50", "ThisCoin drops to [number]"),
        (
            "Bitcoin tops 65k as Tether mints",
            "TopCoin tops [number] as StableCoin mints",
        ),
        ("Pendle, Ondo Finance and ZORP trail SOL", "CoinR, CoinP and CoinQ trail ThisCoin"),
        ("昂多跌破1.2美元", "CoinP跌破[number]美元"),
        ("Quux (QUUX) up; ABC Price down", "CoinP up; CoinQ Price down"),
        ("The Bitcoin ETF and Floki Inu", "The TopCoin ETF and CoinP"),
        ("Solana launches a Cardano version of Aave", "ThisCoin launches a CoinP version of CoinQ"),
        ("RippleX and jitoSOL", "[name] and [name]"),
        ("Delisting on 2024-06-12 at 18:00 UTC", "Delisting in 3 hours"),
        ("Unlock on June 15", "Unlock in 3 days"),
        ("将于北京时间6月13日02:00下架", "将于in 3 hours下架"),
        ("As on November 8, 2022", "As on [date]"),
        ("Rally May End in May", "Rally may End in [date]"),
        (
            "Whale moves 60,000 SOL (9,348,093 USD)",
            "Whale moves [number] ThisCoin (9,348,093 USD)",
        ),
    ],
)
def test_coins_prices_and_dates_go(text, masked):
    assert MASKER.mask(text, NOW - HOUR) == masked


@pytest.mark.parametrize(
    ("title", "masked"),
    [
        ("Rocket Pool Gains From Dencun, RPL Up", "[name] Gains From [name], [name] Up"),
        ("Grayscale Solana Trust Opens", "[name] ThisCoin Trust Opens"),
        ("Vitalik Buterin backs FernSwap", "[name] backs [name]"),
        ("JUST IN: OKX will NOT list DeFi ETFs", "JUST IN: OKX will NOT list DeFi ETFs"),
        ("RATES HELD AS FED MEETS", "RATES HELD AS FED MEETS"),
    ],
)
def test_a_headline_loses_the_projects_and_people_that_tell_its_coin(title, masked):
    assert MASKER.headline(Headline(title, "CoinDesk", NOW, NOW)) == (masked, "CoinDesk")


def test_a_ticker_of_one_letter_leaves_sums_and_initials_alone():
    masker, text = Masker("MUSDT", ["BUSDT", "AIUSDT"], {}, NOW), "$230M and $1.5B go to Plan B AI"
    assert masker.mask(f"{text}; M rises", NOW) == f"{text}; ThisCoin rises"
