"""From an approved setup to an order plan, or to the name of the limit that refuses it.

The plan of a clean yes is made and judged first. The flinch comes last and can only take away.
"""

from decimal import Decimal
from functools import partial

from kestrel.domain.decision import AccountState, Flinch
from kestrel.domain.market import Instrument, Quote, to_step
from kestrel.domain.setup import Setup, Side
from kestrel.domain.trade import OrderPlan
from kestrel.rules.limits import Limits, first_breach, is_stale, too_costly

# Exchanges ask 0.4% to 2.5% on their lowest tier. The highest keeps the estimate on the safe side.
_MAINTENANCE_MARGIN = Decimal("0.025")
# The rest of the free margin is left for fees and slippage.
_USABLE_MARGIN = Decimal("0.95")
_NONE = Flinch()


def screen(
    limits: Limits, setup: Setup, account_state: AccountState, instrument: Instrument | None = None
) -> str | None:
    """The limit that blocks a setup whatever the advisor and the quote may say."""
    if breach := first_breach(limits, setup, account_state):
        return breach
    price, distance = setup.entry, abs(setup.entry - setup.stop)
    if (own := _limits_for(limits, setup, price, distance)) is None:
        return "liquidation"
    if instrument:
        tightest, clean = clean_quantity(own, account_state, price, distance, instrument)
        return tightest if under_minimum(clean, price, instrument) else None
    caps = _caps(own, account_state, price, distance)
    return next((name for name, quantity in caps.items() if quantity <= 0), None)


def stop_breach(limits: Limits, stop_pct: Decimal) -> str | None:
    """The limit that blocks a stop-loss this far from the entry, whatever the market does."""
    if _to_liquidation(Decimal(100), Side.LONG, 1) <= limits.min_liquidation_distance * stop_pct:
        return "liquidation"
    return "costs" if too_costly(limits, Decimal(100), Decimal(0), stop_pct) else None


def plan_order(
    limits: Limits,
    setup: Setup,
    flinch: Flinch,
    account_state: AccountState,
    quote: Quote,
    instrument: Instrument,
) -> OrderPlan | str:
    price = _price(setup, quote)
    breach = screen(limits, setup, account_state) or _quote_breach(
        limits, setup, account_state, quote, price
    )
    if breach:
        return breach
    distance = max(abs(setup.entry - setup.stop), (price - setup.stop) * setup.side.sign)
    if too_costly(limits, price, quote.ask - quote.bid, distance):
        return "costs"
    if (own := _limits_for(limits, setup, price, distance)) is None:
        return "liquidation"
    tightest, clean = clean_quantity(own, account_state, price, distance, instrument)
    if under_minimum(clean, price, instrument):
        return tightest
    return _order(own, setup, flinch, clean, quote, instrument, own.leverage)


def plan_alone(
    limits: Limits, setup: Setup, equity: Decimal, quote: Quote, instrument: Instrument
) -> OrderPlan | str:
    """The order that the setup's own risk asks for, with no cap and no leverage."""
    risk = equity * (setup.risk_per_trade_pct or limits.risk_per_trade_pct) / 100
    return _order(limits, setup, _NONE, risk / abs(setup.entry - setup.stop), quote, instrument, 1)


def _order(
    limits: Limits,
    setup: Setup,
    flinch: Flinch,
    clean: Decimal,
    quote: Quote,
    terms: Instrument,
    leverage: int,
) -> OrderPlan | str:
    side, price = setup.side, _price(setup, quote)
    quantity = to_step(clean * flinch.position_scale, terms.lot, up=False)
    if under_minimum(quantity, price, terms):
        return "min_order"
    on_tick = partial(to_step, step=terms.tick, up=side is Side.SHORT)
    stop = on_tick(flinch.tighten(setup.entry, setup.stop), up=side is Side.LONG)
    target = setup.target and on_tick(setup.target)
    prices = (setup.entry, quote.bid, quote.ask, quote.mark)
    if any((now - stop) * side.sign <= 0 for now in prices):
        return "stop_crossed"
    if target and any((target - now) * side.sign <= 0 for now in prices):
        return "target_crossed"
    close_by = setup.close_by(limits.max_holding_hours)
    roi = tuple((time, on_tick(level)) for time, level in setup.roi_prices)
    return OrderPlan(setup.symbol, side, quantity, price, stop, target, leverage, close_by, roi)


def _price(setup: Setup, quote: Quote) -> Decimal:
    return quote.ask if setup.side is Side.LONG else quote.bid


def _limits_for(limits: Limits, setup: Setup, price: Decimal, distance: Decimal) -> Limits | None:
    """The limits with the setup's own risk, and the highest leverage that is safe, if any is."""
    risk = min(limits.risk_per_trade_pct, setup.risk_per_trade_pct or limits.risk_per_trade_pct)
    for leverage in range(limits.leverage, 0, -1):
        if (
            _to_liquidation(price, setup.side, leverage)
            >= limits.min_liquidation_distance * distance
        ):
            own = {"leverage": leverage, "risk_per_trade_pct": risk}
            return limits if own.items() <= vars(limits).items() else limits.model_copy(update=own)
    return None


def clean_quantity(
    limits: Limits,
    account_state: AccountState,
    price: Decimal,
    distance: Decimal,
    instrument: Instrument,
) -> tuple[str, Decimal]:
    """The quantity before any flinch, and the cap that sets it."""
    wanted = account_state.equity * limits.risk_per_trade_pct / 100 / distance
    caps = {"min_order": wanted} | _caps(limits, account_state, price, distance)
    if instrument.max_quantity is not None:
        caps["max_order"] = instrument.max_quantity
    tightest = min(caps, key=caps.__getitem__)
    return tightest, to_step(caps[tightest], instrument.lot, up=False)


def _quote_breach(
    limits: Limits, setup: Setup, account_state: AccountState, quote: Quote, price: Decimal
) -> str | None:
    prices = (quote.bid, quote.ask, quote.mark)
    if not all(each.is_finite() and each > 0 for each in prices) or quote.ask < quote.bid:
        return "bad_quote"
    if is_stale(limits, quote.time, account_state.time):
        return "stale_data"
    if (quote.ask - quote.bid) / quote.bid * 100 > limits.max_spread_pct:
        return "spread"
    if abs(price - setup.entry) > limits.max_entry_drift * abs(setup.entry - setup.stop):
        return "entry_drift"
    return None


def _to_liquidation(price: Decimal, side: Side, leverage: int) -> Decimal:
    """The move that leaves an isolated position no more than its maintenance margin."""
    spare = Decimal(1) / leverage - _MAINTENANCE_MARGIN
    return price * spare / (1 - _MAINTENANCE_MARGIN * side.sign)


def _caps(
    limits: Limits, account_state: AccountState, price: Decimal, distance: Decimal
) -> dict[str, Decimal]:
    """The largest quantity that each limit leaves room for."""
    equity = account_state.equity
    return {
        "total_risk": (equity * limits.max_total_risk_pct / 100 - account_state.open_risk)
        / distance,
        "gross_exposure": (equity * limits.max_gross_exposure - account_state.gross_notional)
        / price,
        "net_exposure": (equity * limits.max_net_exposure - account_state.net_notional) / price,
        "symbol_exposure": equity * limits.max_symbol_exposure / price,
        "margin": account_state.available * _USABLE_MARGIN * limits.leverage / price,
    }


def under_minimum(quantity: Decimal, price: Decimal, instrument: Instrument) -> bool:
    too_few = quantity <= 0 or quantity < instrument.min_quantity
    return too_few or quantity * price < instrument.min_notional
