"""Routes under /loopback/, for driving a venue that was started by hand."""

from kestrel.domain.errors import InputError
from kestrel.domain.times import iso, parse_span
from tests.loopback.venue.books import Refused
from tests.loopback.venue.wire import Reply, text

USAGE = "GET /loopback/state, POST /loopback/step?by=15m, POST /loopback/price?symbol=S&price=P"


def answer(venue, request):
    try:
        match request.method, request.path.removeprefix("/loopback/"):
            case "POST", "step":
                venue.advance(parse_span(str(request.need("by"))))
            case "POST", "price":
                venue.set_price(request.need("symbol", venue.tapes), request.number("price"))
            case "GET", "state":
                pass
            case _:
                return Reply.of({"error": f"the routes are {USAGE}"}, 404)
    except Refused as refused:
        return Reply.of({"error": f"{refused.detail} is missing or wrong: {USAGE}"}, 400)
    except InputError as error:
        return Reply.of({"error": str(error)}, 400)
    return Reply.of(_state(venue.exchange))


def _state(exchange):
    return {
        "time": iso(exchange.now),
        "wallet": text(exchange.wallet),
        "positions": {symbol: text(held.size) for symbol, held in exchange.held().items()},
        "orders": [
            {"symbol": order.symbol, "kind": order.kind, "at": text(order.level)}
            for order in exchange.open_orders()
        ],
    }
