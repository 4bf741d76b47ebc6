"""From a seed to a schedule: what is signalled, and what goes wrong when.

Times are seconds after the first candle close. A second close comes a minute later, on a funding
settlement. Seeds fall into three families:

faults        broken and missing replies, crashes, a troubled journal, and other people's doings
hardships     those, with an exchange that is slow, stale or changed, and with wrong clocks
late refusal  replies are slow, and the stop-loss is refused: outright, as the price has passed it,
              for a new tick, or after a step of a clock. No daemon can act before the refusal
              comes, so these are held to 10 s plus the latency

Most have the exit rules on, an operator who tightens and reduces, and trouble in mid-move.
"""

from dataclasses import dataclass, replace
from random import Random

from kestrel.domain.setup import Side
from tests.loopback.venue import VENUES
from tests.loopback.venue.faults import PLACING

SYMBOLS = ("ALPHAUSDT", "BRAVOUSDT", "CHARLIEUSDT")
FOREIGN = "DELTAUSDT"
"""Where somebody else trades."""
SPARE = "ECHOUSDT"
"""For the probe, where no other symbol is free."""
COARSE_TICK = "0.4"
"""Neither side's stop lies on it."""
SECOND_CLOSE = 60
EXIT_AT = 20
STEPS = {"entry": 44, "stop": 46, "operator": 44}
"""No fewer than each path has when untroubled: a test holds them to that."""
SWEEP_EVERY = 4
FAULTS = range(SWEEP_EVERY * len(VENUES) * sum(STEPS.values()))
"""Enough seeds to crash at every step of every path on every venue."""
LATE_REFUSALS = range(FAULTS.stop + 1800, FAULTS.stop + 2160)
"""Every seed that is in neither range is a hardship."""
SCHEDULES = LATE_REFUSALS.stop
LATE_REFUSAL = "late refusal"

BROKEN_REPLIES = ("lost", "hang", "cut", "empty", "html", "5xx")
UNHEARD = ("drop", "stall", "down", "error", "rate_limit")
READS = ("order", "orders", "positions", "balance", "fills", "payments", "history", "time")
ENDINGS = ("stop", "stop", "gap", "target", "target", "by_hand", "operator", "flatten")
MISHAPS = ("liquidation", "adl", "part_by_hand", "stop_cancelled", "stop_misfires", "delisting")
HARDSHIPS = {
    "slow": 6,
    "lag": 4,
    "blank": 4,
    "late_fill": 1,
    "terms": 3,
    "wrong_time": 2,
    "suspend": 2,
    "short_holding": 3,
}
LATENCIES = (1.5, 3, 4.5, 8, 12, 15)


@dataclass(frozen=True)
class Signal:
    symbol: str
    side: Side = Side.LONG
    at: int = 0
    ruling: str = "clean"
    """clean, hesitant or veto."""


@dataclass(frozen=True)
class Event:
    """`what` names a method of `mischief.Mischief`, and `how` holds its arguments."""

    at: float
    what: str
    how: dict


@dataclass(frozen=True)
class Schedule:
    seed: int
    venue: str
    signals: tuple[Signal, ...]
    events: tuple[Event, ...] = ()
    latency: float = 0.05
    """Seconds that a reply takes, on average."""
    history_lag: float = 0
    pieces: int = 1
    jitter: float = 0
    holding: int | None = None
    """Seconds that a position may be held, where that is less than the shipped rules allow."""
    family: str = "faults"
    slack: float = 0
    """Seconds that are added to the judge's 10. Only a late refusal has any."""
    exits: bool = False
    gainers: tuple[Signal, ...] = ()
    """Those whose price sets the exit rules off at the second close."""

    @property
    def end(self):
        ends = (event.at + event.how.get("lasting", 0) for event in self.events)
        return max(*ends, *(signal.at for signal in self.signals), 0)


def event(at, what, **how):
    return Event(round(at, 2), what, how)


def schedule_for(seed):
    schedule, random = _schedule_for(seed), Random(-seed)
    sweeps = seed in FAULTS and seed % SWEEP_EVERY == 0
    if sweeps or seed in LATE_REFUSALS or random.random() < 0.35:
        return schedule
    return _with_exits(schedule, random)


def _with_exits(schedule, random):
    events, first = list(schedule.events), [s for s in schedule.signals if s.symbol in SYMBOLS]
    once = [s for s in first if sum(s.symbol == other.symbol for other in first) == 1]
    gainers = tuple(signal for signal in once if signal.at == 0 and random.random() < 0.4)
    if gainers:
        symbols = {signal.symbol for signal in gainers}
        events = [e for e in events if not (e.what in ENDINGS and e.how["symbol"] in symbols)]
        events.append(_move_trouble(random, SECOND_CLOSE))
    for signal in first:
        at = signal.at + random.uniform(1, 8)
        for distance in (3, 2, 1)[: random.randint(1, 3)]:
            tighten = event(at, "tighten", symbol=signal.symbol, distance=distance)
            move = random.choice((tighten, event(at, "reduce", symbol=signal.symbol)))
            events += [_move_trouble(random, at)] * (random.random() < 0.6) + [move]
            at += random.uniform(0.2, 8)
    events.sort(key=lambda one: one.at)
    return replace(schedule, events=tuple(events), exits=True, gainers=gainers)


def _move_trouble(random, at):
    if random.random() < 0.5:
        return _crash(random, at, STEPS["stop"])
    return _fault(random, at, random.choice(("stop", "close", "cancel", "orders", "target")))


def _schedule_for(seed):
    random, venue = Random(seed), VENUES[seed % len(VENUES)]
    if seed in LATE_REFUSALS:
        return _late_refusal(seed, venue, random)
    if seed not in FAULTS:
        return _hardships(seed, venue, random)
    if seed % SWEEP_EVERY == 0:
        return _one_crash(seed, venue, random)
    signals = _signals(random)
    events = [trouble for _ in range(random.randint(1, 4)) for trouble in _trouble(random, signals)]
    for signal in signals:
        events += _fate(random, signal)
    if random.random() < 0.15:
        events.append(event(-1, "foreigner", position=random.random() < 0.5))
        signals.append(Signal(FOREIGN))
    if random.random() < 0.3:
        events.append(event(-3, "set_wall_clock", seconds=random.choice((-3600, -50, 2, 3600))))
    events.sort(key=lambda one: one.at)
    latency, lag = random.choice((0.02, 0.05, 0.2)), random.choice((0, 0, 0.5, 4))
    pieces = random.randint(1, 3)
    return Schedule(seed, venue, tuple(signals), tuple(events), latency, lag, pieces, jitter=0.5)


def untroubled(venue, path, *events, seed=0, side=Side.LONG):
    """One entry, and its exit by a stop or by the operator."""
    ending = event(EXIT_AT, "target" if path == "entry" else path, symbol=SYMBOLS[0])
    return Schedule(seed, venue, (Signal(SYMBOLS[0], side),), (*events, ending))


def _one_crash(seed, venue, random):
    """Every fourth seed crashes at the next step of the order path, on each venue in turn."""
    points = [(path, step) for path, steps in STEPS.items() for step in range(steps)]
    path, step = points[seed // (SWEEP_EVERY * len(VENUES)) % len(points)]
    crash = event(0 if path == "entry" else EXIT_AT, "crash", step=step, down=random.choice((1, 5)))
    return untroubled(venue, path, crash, seed=seed, side=random.choice(list(Side)))


def _late_refusal(seed, venue, random):
    symbol, latency, choice = SYMBOLS[0], random.choice(LATENCIES), random.choice
    soon = random.uniform(1, 20)
    gone = event(soon, "once_covered", then="stop_cancelled", symbol=symbol)
    refused = event(0, "fault", kind="refuse", on="stop", times=None, code=choice((None, "margin")))
    troubles = {
        "gap": [event(0, "upon_entry", then=choice(("stop", "gap")), symbol=symbol)],
        "misfire": [event(soon, "once_covered", then="stop_misfires", symbol=symbol)],
        "refused": [refused, gone],
        "tick": [event(0, "upon_entry", then="coarser_tick", symbol=symbol), gone],
        "clock step": [event(choice((0.5, soon)), "skew", seconds=choice((-8, -2, 8, 35))), gone],
        "paused": [
            event(
                choice((0, soon)),
                "suspend",
                step=random.randrange(8),
                seconds=choice((20, 400)),
                paused=True,
            ),
            gone,
        ],
    }
    events = [event(0, "slow", seconds=latency, lasting=60, from_entry=True)]
    events += troubles[choice(list(troubles))]
    if random.random() < 0.3:
        events.append(
            event(choice((0, soon)), "fill_disk", step=random.randrange(8, 20), seconds=25)
        )
    if random.random() < 0.3:
        events.append(event(random.uniform(1, 50), choice(("operator", "flatten")), symbol=symbol))
    events.sort(key=lambda one: one.at)
    signals = (Signal(symbol, choice(list(Side))),)
    return Schedule(seed, venue, signals, tuple(events), family=LATE_REFUSAL, slack=latency)


def _hardships(seed, venue, random):
    names = random.choices(list(HARDSHIPS), list(HARDSHIPS.values()), k=random.randint(1, 3))
    signals = _signals(random)
    if {"late_fill", "suspend"} & set(names) or random.random() < 0.5:
        signals = [signal for signal in signals if signal.at == 0]
    events = [e for _ in range(random.randint(0, 2)) for e in _trouble(random, signals)]
    for signal in signals:
        if random.random() < (0.3 if "short_holding" in names else 0.7):
            events += _fate(random, signal)
    for name in dict.fromkeys(names):
        events += _hardship(name, random, venue, random.choice(signals))
    if venue == "okx" and seed % 2:
        events.append(event(-3, "attach_to_partial_fills"))
    if "slow" in names:
        events = [_once_covered(one) for one in events if not _needs_a_reply(one)]
    if any(one.what == "lag" and one.how["seconds"] > 5 for one in events):
        # Nothing can be done in 10 s about a stop that is gone and is still listed.
        events = [one for one in events if one.what != "stop_cancelled"]
    events.sort(key=lambda one: one.at)
    return Schedule(
        seed,
        venue,
        tuple(signals),
        tuple(events),
        history_lag=random.choice((0, 0, 0.5, 4)),
        pieces=random.randint(1, 3),
        jitter=0.5,
        holding=random.choice((10, 25, 45)) if "short_holding" in names else None,
        family="hardships",
    )


def _hardship(name, random, venue, signal):
    close, symbol, choice = signal.at, signal.symbol, random.choice
    at = close + choice((-0.5, random.uniform(0, 2), random.uniform(2, 15)))
    lasting = choice((10, 10, 25, 25, 40, 90))
    match name:
        case "slow" if random.random() < 0.4:
            return [event(at, "slow", seconds=choice(LATENCIES), lasting=lasting)]
        case "slow":
            how = {"seconds": choice(LATENCIES), "lasting": max(lasting, 25), "from_entry": True}
            crash = event(close, "crash", step="after entry", down=choice((0.5, 3)))
            return [event(close, "slow", **how), *[crash] * (random.random() < 0.2)]
        case "lag":
            both = ("positions", "orders")
            lists = choice((("positions",), ("orders",), ("orders",), both, (*both, "order")))
            seconds = choice((1.5, 3, 5, 20, lasting))
            return [event(at, "lag", lists=lists, seconds=seconds, lasting=lasting)]
        case "blank":
            lists = random.sample(("positions", "orders", "fills"), choice((1, 1, 1, 2)))
            return [event(at, "blank", lists=tuple(lists), lasting=lasting)]
        case "late_fill":
            seconds = choice((55, 55, 80, 100, 130))
            then = choice(("stop", "gap", "by_hand"))
            return [
                event(close - 0.5, "fault", kind="late", on="entry", seconds=seconds),
                event(close + seconds + 2, "once_covered", then=then, symbol=symbol),
            ]
        case "terms":
            changes = [{"lot": "0.1"}, {"lot": "1"}, {"tick": COARSE_TICK}]
            changes += [{"contract_size": size} for size in ("0.01", "10") * 2 if venue == "okx"]
            before = event(close - 1, "terms", symbol=symbol, **choice(changes))
            later = event(at, "once_covered", then="terms", symbol=symbol, **choice(changes))
            upon = event(close, "upon_entry", then="coarser_tick", symbol=symbol)
            return [choice((before, before, later, later, later, upon))]
        case "wrong_time":
            how = {"hours": choice((72, -72)), "skip": choice((0, 0, 1, 2))}
            return [event(choice((at, at, -4)), "wrong_time", **how)]
        case "suspend":
            step = choice(("before entry", "after entry", *random.sample(range(20), 4)))
            at, seconds = choice((close, at)), choice((20, 400, 1800))
            return [event(at, "suspend", step=step, seconds=seconds, paused=choice((False, True)))]
    return []


def _needs_a_reply(one):
    """Whether it leaves a position without a stop until a refusal has been heard.

    Under slow replies no daemon can bound that by 10 s, so those have a family of their own.
    """
    refused = one.how.get("kind") == "refuse" and one.how["on"] == "stop"
    gap = one.what == "upon_entry" and one.how["then"] in ("stop", "coarser_tick")
    clock_step = one.what in ("skew", "set_wall_clock") or one.how.get("paused")
    return refused or gap or clock_step or one.what == "stop_misfires"


def _once_covered(one):
    """Or the price might pass a stop that is not there yet, which is a late refusal."""
    return (
        event(one.at, "once_covered", then=one.what, **one.how)
        if one.what in ("stop", "gap")
        else one
    )


def _signals(random):
    symbols = random.sample(SYMBOLS, random.choice((1, 1, 2, 3)))
    times = (0, SECOND_CLOSE) if random.random() < 0.35 else (0,)
    rulings = ("clean",) * 7 + ("hesitant", "hesitant", "veto")
    return [
        Signal(symbol, random.choice(list(Side)), at, random.choice(rulings))
        for at in times
        for symbol in symbols
    ]


def _fate(random, signal):
    """How a position ends, with trouble aimed at that very moment more often than not."""
    events, at = [], signal.at + random.choice((random.uniform(0.5, 4), random.uniform(4, 20)))
    if random.random() < 0.3:
        events.append(event(at, random.choice(MISHAPS), symbol=signal.symbol))
        at += random.uniform(0, 12)
    if random.random() < 0.85:
        if random.random() < 0.6:
            events.append(_exit_trouble(random, at))
        events.append(event(at, random.choice(ENDINGS), symbol=signal.symbol))
    return events


def _exit_trouble(random, at):
    if random.random() < 0.25:
        return _crash(random, at, STEPS["stop"])
    if random.random() < 0.2:
        share, seconds = random.choice((0, 0.5)), random.choice((None, 3, 25))
        return event(at, "fault", kind="partial", on="close", share=share, seconds=seconds)
    return _fault(random, at, random.choice(("cancel", "close", "fills", "orders", "positions")))


def _trouble(random, signals):
    """Mostly just before a close, so that it meets the entry or what follows it."""
    close = random.choice(signals).at
    soon = close + random.uniform(-0.5, 3)
    match random.choices(range(11), (5, 3, 3, 4, 1, 1, 2, 2, 4, 1, 1))[0]:
        case 0:
            return [_fault(random, close, "entry")]
        case 1:
            return [_fault(random, close, random.choice(("stop", "stop", "target", "configure")))]
        case 2:
            share, seconds = random.choice((0, 0.3, 0.7)), random.choice((None, 0.3, 2, 12))
            return [event(close, "fault", kind="partial", on="entry", share=share, seconds=seconds)]
        case 3:
            return [_fault(random, soon, random.choice((*READS, "signed")))]
        case 4:
            on, times = random.choice((("entry", 1), ("stop", 2), ("stop", None), ("target", None)))
            code = random.choice((None, "margin", "overloaded"))
            return [event(close, "fault", kind="refuse", on=on, times=times, code=code)]
        case 5:
            kind, seconds = random.choice(UNHEARD), random.choice((3, 12, 30))
            return [event(soon, "outage", kind=kind, seconds=seconds)]
        case 6:
            skew = event(soon, "skew", seconds=random.choice((-8, -2, 2, 8, 35)))
            return [skew, event(soon, "set_wall_clock", seconds=random.choice((-3600, 2, 3600)))]
        case 7:
            what, seconds = (
                random.choice(("lock_journal", "fill_disk")),
                random.choice((0.3, 5, 25)),
            )
            return [event(close, what, step=random.randrange(STEPS["entry"] - 10), seconds=seconds)]
        case 8:
            return [_crash(random, close, STEPS["entry"])]
        case 9:
            what = random.choice(("stop", "liquidation", "target"))
            return [event(close, "upon_entry", then=what, symbol=random.choice(signals).symbol)]
    return [event(soon, "halt")]


def _fault(random, at, on):
    kinds = BROKEN_REPLIES + UNHEARD + (("late", "late") if on in (*PLACING, "cancel") else ())
    kind = random.choice(kinds + (("swallow",) if on in PLACING else ()))
    delays = (0.5, 4.5, 28) if on == "entry" else (0.5, 3, 4.5)
    how = {"seconds": random.choice(delays)} if kind == "late" else {}
    return event(at, "fault", kind=kind, on=on, times=random.choice((1, 1, 2, 3)), **how)


def _crash(random, at, steps):
    return event(at, "crash", step=random.randrange(steps), down=random.choice((0.5, 3, 20)))
