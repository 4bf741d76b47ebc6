"""Verdicts under daily looks, on simulated days. `benchmarks/verdicts.py` uses real ones."""

import numpy as np
import pytest

from kestrel.domain.times import DAY, HOUR
from kestrel.scorecard.intervals import Days, Estimate, Outlook, Peers, Sign, bound, edge_bound
from kestrel.scorecard.words import figure, interval, outlook

EACH = 10


def picks(seed, days, edge=0.0):
    """Results that share their day's luck, and half of them picked, which gain twice `edge`."""
    noise, day = np.random.RandomState(seed), np.repeat(np.arange(days), EACH)
    picked = noise.random_sample(len(day)) < 0.5
    r = noise.normal(size=days)[day] / 2 + noise.normal(size=len(day)) + 2 * edge * picked
    return day, r, picked


def skill(day, r, picked, until):
    known = day < until
    return Peers(day * DAY, np.arange(len(day)) % 2 == 0, r, known).lead(picked & known, known)


def test_a_model_that_leans_to_one_side_for_a_week_seldom_gets_a_verdict():
    def ever(seed):
        day, r, _ = picks(seed, 140)
        noise, long = np.random.RandomState(seed), np.arange(len(day)) % 2 == 0
        market, leaning = (noise.normal(size=20)[day // 7] for _ in range(2))
        r, picked = r + np.where(long, market, -market), long == (leaning > 0)
        signs = {skill(day, r, picked, until).estimate().sign for until in range(21, 141, 3)}
        return bool(signs & {Sign.ABOVE, Sign.BELOW})

    assert sum(map(ever, range(50))) <= 3


def test_picks_that_do_not_lean_keep_the_part_of_their_edge_that_lies_in_time():
    day = np.repeat(np.arange(200), 30)

    def share_kept(seed):
        noise, every = np.random.RandomState(seed), day >= 0
        r = noise.choice((-1.0, 1.0), 200)[day]  # No setup is better than its day's others.
        picked = noise.random_sample(len(day)) < 0.5 + 0.04 * r
        lead = Peers(day * DAY, every, r, every).lead(picked, every)
        return lead.value / (r[picked].mean() - r.mean())

    assert 0.7 < np.mean([share_kept(seed) for seed in range(20)]) <= 1


def test_a_daily_lean_that_evens_out_over_each_week_is_still_a_lean():
    row = np.arange(4200)
    monday_on, every = (row // 30 + 4) * DAY, row >= 0

    assert Peers(monday_on, every, 1.0 * row, every).lead(row % 210 < 105, every).lean > 0.9


def test_buying_after_a_fall_in_a_random_walk_is_no_skill():
    price, held = np.random.RandomState(1).normal(size=20_020).cumsum(), 10
    r, fell = price[20:] - price[held:-held], price[held:-held] < price[:-20]
    every = np.ones(len(r), bool)

    lead = Peers(np.arange(len(r)) * HOUR, every, r, every).lead(fell, every).estimate()

    assert lead.sign is Sign.UNCLEAR


def test_a_coin_that_is_looked_at_daily_seldom_gets_a_verdict():
    def ever(seed):
        run = picks(seed, 120)
        signs = (skill(*run, until).estimate().sign for until in range(20, 121))
        return any(sign in (Sign.ABOVE, Sign.BELOW) for sign in signs)

    assert sum(map(ever, range(100))) <= 6


@pytest.mark.parametrize("spread", [None, 0.15, 0.3, 0.6])
def test_the_bound_is_crossed_by_under_one_in_twenty_of_long_normal_runs_and_by_some(spread):
    """With a day's `spread` in R, the bound is that for picks."""
    days = np.arange(1, 1001)
    draws = np.random.RandomState(1).normal(size=(2000, len(days)))
    mean, square = draws.cumsum(axis=1) / days, (draws**2).cumsum(axis=1) / days
    t = abs(mean[:, 19:]) / np.sqrt((square - mean**2)[:, 19:] / (days[19:] - 1))
    bounds = [edge_bound(n, spread / n**0.5) if spread else bound(n) for n in days[19:]]

    assert 0.02 < (t > bounds).any(axis=1).mean() < 0.05


def test_the_interval_on_picks_is_tightest_where_the_edge_shows_and_never_widens_with_data():
    errors = {days: 0.3 / days**0.5 for days in range(20, 1000)}
    reaches = [edge_bound(days, error) * error for days, error in errors.items()]

    assert (np.diff(reaches) < 0).all()
    assert edge_bound(100, 0.03) < 2.6 < 3 < bound(100)


def test_luck_that_lingers_widens_the_interval():
    noise, day = np.random.RandomState(1), np.arange(600)
    lingering = np.repeat(noise.normal(size=200), 3)

    together, shuffled = (
        Days(day).mean(r, day >= 0).estimate() for r in (lingering, noise.permutation(lingering))
    )

    assert together.high - together.low > 1.3 * (shuffled.high - shuffled.low)


def test_an_exit_rule_is_not_called_a_gain_before_its_rare_loss_has_had_time_to_come():
    day = np.arange(100)

    def ever(seed):
        gains = np.where(np.random.RandomState(seed).random_sample(len(day)) < 0.025, -2.925, 0.075)
        signs = (Days(day).exit_gain(gains, day < n).estimate().sign for n in range(30, 101, 5))
        return Sign.ABOVE in signs

    # On average, the rule is worth nothing.
    assert sum(map(ever, range(100))) <= 5
    assert Days(day).exit_gain(np.full(100, 0.2), day >= 0).estimate().sign is Sign.ABOVE


def test_the_outlook_comes_true():
    waits = [skill(*picks(seed, 30), 30).outlook(0.1).more_days for seed in range(50)]
    days = 30 + int(np.median(waits))
    smallest = np.median([skill(*picks(s, 30), 30).outlook(0.1).smallest_edge for s in range(50)])

    for span, edge in ((days, 0.1), (30, smallest)):
        signs = [skill(*picks(seed, span, edge), span).estimate().sign for seed in range(200)]
        assert 0.7 < signs.count(Sign.ABOVE) / 200 < 0.9


def test_the_wait_counts_calendar_days_where_setups_are_rare():
    day, r, picked = picks(1, 40)

    daily, weekly = (skill(days, r, picked, 999).outlook(0.1) for days in (day, 7 * day))

    assert 5 < weekly.more_days / daily.more_days < 8


def test_an_outlook_needs_a_week_and_a_choice():
    day, r, picked = picks(1, 40)

    assert skill(day, r, picked, 6).outlook(0.1) is None
    assert skill(day, r, day >= 0, 40).outlook(0.1) is None
    assert skill(day, r, day < 0, 40).outlook(0.1) is None
    assert skill(day, r, picked, 10).outlook(0.1).smallest_edge is None
    assert skill(day, r, picked, 10).outlook(9).more_days == 10
    assert skill(day, r, picked, 40).outlook(0.001).more_days is None


@pytest.mark.parametrize(
    ("ahead", "ending"),
    [
        (Outlook(0.31, 0.1, 437), "At this pace, one of +0.1 R needs about 440 more days."),
        (Outlook(0.08, 0.1, 0), "would show an edge for it of +0.08 R or more."),
        (Outlook(None, 0.1, None), "yet. At this pace, one of +0.1 R needs over 10 years."),
    ],
)
def test_the_outlook_is_said_plainly(ahead, ending):
    assert outlook(ahead, "for it").endswith(ending)


def test_a_small_figure_with_a_verdict_never_reads_as_zero():
    small = Estimate.of(-0.0021, 99, 99, 0.0013)

    assert (figure(small), interval(small)) == ("-0.002", "-0.003 to -0.001")
