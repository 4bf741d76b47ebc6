"""A played schedule as text, for whoever has to find out why it failed."""

from collections import Counter
from itertools import groupby

from kestrel.domain.times import SECOND, iso
from tests.chaos.evidence import client_id_of
from tests.chaos.script import FIRST_CLOSE
from tests.loopback.venue.faults import PLACING

_AMOUNTS = ("quantity", "qty", "sz", "triggerPrice", "slTriggerPx", "algoId", "orderId")


def story(world, reads=False):
    """Reads that went well are summed up, unless `reads` asks for each."""
    schedule = world.schedule
    yield f"Seed {schedule.seed} on {schedule.venue}, of the family '{schedule.family}'"
    yield f"  latency {schedule.latency} s, history {schedule.history_lag} s behind"
    yield f"  holding time {schedule.holding or 'as shipped'}; 0.00 is {iso(FIRST_CLOSE)}"
    yield from (f"  {signal}" for signal in schedule.signals)
    lines = sorted(_lines(world, reads), key=lambda line: line[0])
    for summed, run in groupby(lines, key=lambda line: line[1].startswith("read ")):
        if not summed:
            yield from (f"{_at(time)} {line}" for time, line in run)
            continue
        times, words = zip(*run, strict=True)
        counted = ", ".join(f"{n} {word[5:]}" for word, n in Counter(words).items())
        yield f"{_at(times[0])}   reads until {_at(times[-1]).strip()}: {counted}"
    for trade in world.verdict.trades:
        amounts = f"filled {trade.quantity}, exited {trade.exited_quantity}, net {trade.net}"
        yield f"JOURNAL {trade.plan.symbol} {trade.state} ({trade.exit}), {amounts} {trade.detail}"


def _at(time):
    return f"{(time - FIRST_CLOSE) / SECOND:8.2f}"


def _lines(world, reads):
    venue, evidence = world.venue, world.evidence
    yield from world.told
    for request in venue.requests(lambda request: request.signed or request.fault or reads):
        if reads or request.action in (*PLACING, "cancel"):
            yield request.time, _request(request)
        else:
            yield request.time, f"read {request.action}{_trouble(request)}"
    for time, symbol, size, covered in venue.exchange.cover:
        naked = " NAKED" if abs(size) > covered else ""
        yield time, f"BOOKS {symbol} holds {size}, covered {covered}{naked}"
    for began, ended, why in evidence.excuses:
        yield from ((began, f"EXCUSED from here: {why}"), (ended, f"EXCUSED until here: {why}"))


def _request(request):
    amounts = [f"{name}={request.get(name)}" for name in _AMOUNTS if request.get(name)]
    words = (request.action, request.symbol, request.path, client_id_of(request), *amounts)
    return " ".join(filter(None, words)) + _trouble(request)


def _trouble(request):
    slow = f" SLOW {request.slow}" if request.slow else ""
    fault = f" FAULT {request.fault}" if request.fault else ""
    return slow + fault + (f" REFUSED {request.refused}" if request.refused else "")
