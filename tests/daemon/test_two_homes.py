"""Two homes on one account."""

import asyncio
from decimal import Decimal

import pytest

from kestrel.execution.kill_switch import HaltSwitch
from tests.loopback.venue import VENUES, LoopbackVenue, steady
from tests.support.daemon import Rig
from tests.support.trading import Site, until

BTC = "BTCUSDT"


@pytest.mark.parametrize("exchange", VENUES)
def test_the_second_has_a_fault_and_no_entry_also_once_the_first_has_gone(tmp_path, exchange):
    options = {"mode": "testnet", "venue_id": exchange}
    with Rig(tmp_path / "a", **options) as first:
        venue, setup = first.venue, first.setups[0]
        with Rig(tmp_path / "b", venue=venue, **options) as second:
            first.start()
            second.start(wait=False)
            second.until(lambda: (status := second.daemon_status()) and status.faults)
            assert "Another Kestrel" in second.daemon_status().faults["admission"]
            first.step_to(setup.time)
            second.stop()
            first.stop()
            # It has to outlast the candles up to the next setup.
            for order in venue.open_orders(setup.symbol):
                order.trigger *= Decimal(
                    4 if order.trigger > venue.tapes[setup.symbol].mark else 0.25
                )
            held = venue.position(setup.symbol)

            second.start()
            second.until(lambda: f"stray:{setup.symbol}" in second.daemon_status().faults)
            later = next(s for s in first.setups if s.symbol != setup.symbol and s.score >= 80)
            second.step_to(later.time)
            assert len(venue.requests("entry")) == 1
            assert venue.position(setup.symbol) == held != 0


@pytest.mark.parametrize("exchange", VENUES)
async def test_two_machines_that_enter_at_once_leave_no_doubled_position(tmp_path, exchange):
    async with LoopbackVenue([steady(BTC, 100)], check_rate=False) as venue:
        a, b = (Site(tmp_path / name, venue, exchange) for name in "ab")
        # Another spelling of the address stands for another machine: the lock does not see it.
        b.set(exchange__base_url=venue.url.replace("http", "HTTP"))
        async with a.open() as first, b.open() as second:
            await asyncio.gather(first.advance(), second.advance())
            await asyncio.gather(first.buy(BTC), second.buy(BTC))
            # Bybit refuses the entry's client id the second time, and OKX that of its stop.
            doubled = exchange == "binanceusdm"

            async def settled():
                await asyncio.gather(first.broker.reconcile(), second.broker.reconcile())
                return venue.position(BTC) == (0 if doubled else 1)

            await until(settled)
            reasons = [HaltSwitch(site.home.halt_file).reason() or "" for site in (a, b)]
            assert any("another Kestrel" in reason for reason in reasons) == doubled
