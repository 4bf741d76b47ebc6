from decimal import Decimal as D

import pytest

from kestrel.domain.engine_state import Performance, Transfer, Unbooked
from kestrel.domain.times import DAY, HOUR, MINUTE
from kestrel.domain.trade import Account, Tally
from kestrel.rules.account_state import track
from kestrel.rules.unbooked import carried, transfers_due
from tests.support.builders import T0


class Readings:
    """An account of 1,000 USDT, read as the engine reads it."""

    def __init__(self):
        self.now, self.listed, self.asked = T0 + MINUTE, [], 0
        self.unbooked = Unbooked(self.now, self.now)
        self.performance = track(Performance(), Account(D(1000), D(0)), self.now)

    def transfer(self, amount, ago=0):
        self.listed.append(Transfer(str(len(self.listed)), self.now + 1 - ago, D(amount)))

    def read(self, equity, profit=0, after=15 * MINUTE, failing=False, corrected=0):
        """The daily loss and the drawdown."""
        self.now += after
        tally = Tally(D(profit), corrected=D(corrected))
        account, transfers = Account(D(equity), D(0), (), tally), None
        if transfers_due(self.unbooked, self.performance, account) and not failing:
            self.asked += 1
            transfers = [each for each in self.listed if each.time >= self.unbooked.since]
        self.unbooked = carried(self.unbooked, self.performance, account, transfers, self.now)
        self.performance = track(self.performance, account, self.now, self.unbooked)
        return self.performance.daily_loss_pct, self.performance.drawdown_pct


def test_a_loss_counts_at_once_and_not_again_when_it_is_booked():
    account = Readings()
    assert [account.read(950), account.read(950), account.read(950, -50)] == [(5, 5)] * 3


def test_a_loss_that_two_readings_show_holds_the_day_through_a_bounce():
    account = Readings()
    account.read(950), account.read(950)
    assert account.read(1000) == (5, 0)


def test_one_empty_balance_blocks_entries_and_latches_nothing():
    account = Readings()
    assert account.read(0) == account.read(0, after=1000) == (100, 100)
    assert account.performance.certain_drawdown_pct == 0
    assert account.read(1000) == (0, 0)


def test_a_listed_withdrawal_is_no_loss_and_counts_once():
    account = Readings()
    account.transfer(-400)
    assert account.read(600) == (0, 0)
    assert account.read(540) == account.read(540) == (10, 10)


def test_a_withdrawal_that_is_listed_late_ends_as_no_drawdown():
    account = Readings()
    account.read(600), account.read(600)
    account.transfer(-400, ago=30 * MINUTE)
    assert [account.read(600)[1] for _ in range(8)] == [0] * 8


def test_a_deposit_hides_no_loss():
    account = Readings()
    account.transfer(5000)
    account.read(5950)
    assert account.read(5950)[1] > 0


def test_a_rise_makes_up_for_no_loss_while_transfers_cannot_be_read():
    account = Readings()
    account.read(950), account.read(950)
    account.transfer(5000)
    assert [account.read(5950, failing=True) for _ in range(8)] == [(5, 5)] * 8
    assert account.read(5950) == (5, 5)


def test_a_surplus_is_no_gain_until_it_is_booked_and_soon_hides_no_loss():
    account = Readings()
    account.read(1250)
    assert account.performance.index == 1
    account.read(1250, 250)
    assert account.performance.index == 1.2

    account.read(2000, 250), account.read(2000, 250, after=2 * HOUR)
    assert 9.8 < account.read(1800, 250)[1] <= 10


def test_an_old_loss_is_not_made_up_for_by_a_new_surplus():
    account = Readings()
    account.read(950), account.read(950), account.read(950, after=8 * DAY)
    assert account.read(1000)[1] == 5


def test_small_losses_add_up_and_cost_no_request():
    account = Readings()
    for n in range(1, 41):
        losses = account.read(1000 - n / 2)
    assert (losses, account.asked) == ((2, 2), 0)


@pytest.mark.parametrize("wait", [MINUTE, 2 * HOUR, 8 * DAY])
@pytest.mark.parametrize(("estimate", "real"), [(-50, -10), (-10, -50)])
def test_however_late_an_estimate_is_corrected_the_real_loss_counts_once(estimate, real, wait):
    account = Readings()
    for after in (MINUTE, MINUTE, wait, MINUTE):
        account.read(1000 + real, estimate, after)
    for _ in range(3):
        _, drawdown = account.read(1000 + real, real, corrected=real - estimate)
        assert account.unbooked.result >= 0
    assert drawdown == pytest.approx(-real / 10, abs=0.2)


def test_a_correction_hides_no_loss_that_the_estimates_surplus_had_covered():
    account = Readings()
    account.read(990, -50), account.read(960, -50)
    *_, (_, drawdown) = (account.read(960, -10, corrected=40) for _ in range(3))
    assert drawdown == pytest.approx(4, abs=0.2)
