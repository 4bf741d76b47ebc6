"""A played schedule as text, for whoever has to find out why it failed."""

from kestrel.domain.times import SECOND
from tests.chaos.script import FIRST_CLOSE


def story(world):
    schedule, venue = world.schedule, world.venue
    yield f"Seed {schedule.seed} on {schedule.venue}"
    yield f"  latency {schedule.latency} s, history {schedule.history_lag} s behind"
    yield from (f"  {signal}" for signal in schedule.signals)
    lines = [(FIRST_CLOSE + e.at * SECOND, f"EVENT {e.what} {e.how}") for e in schedule.events]
    lines += [(request.time, _request(request)) for request in venue.requests() if _tells(request)]
    lines += [
        (c.time, f"BOOKS {c.symbol} holds {c.size}, covered {c.covered}")
        for c in venue.exchange.cover
    ]
    for died, back in world.evidence.excuses:
        lines += [(died, "DAEMON dies"), (back, "DAEMON starts")] if died != back else []
    for time, line in sorted(lines, key=lambda line: line[0]):
        yield f"{(time - FIRST_CLOSE) / SECOND:8.2f} {line}"
    yield from (f"ALERT {told}" for life in world.lives for told in life.alerts.told)


def _tells(request):
    return request.signed or request.fault


def _request(request):
    words = (request.action, request.symbol, request.method, request.path)
    fault = f" FAULT {request.fault}" if request.fault else ""
    refused = f" REFUSED {request.refused}" if request.refused else ""
    return " ".join(filter(None, words)) + fault + refused
