"""A file's signals as the inbox of a replay: each arrives at its time, to the same checks."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from kestrel.domain.errors import InputError
from kestrel.domain.signal import OutsideSignal, Receipt, SignalFile, SignalRefusal, SignalStatus
from kestrel.domain.text import counted
from kestrel.domain.times import HOUR, iso
from kestrel.rules.book import RuleBook
from kestrel.rules.strategies import Strategy
from kestrel.signals.admission import Earlier, admit, identity


def with_plans(
    book: RuleBook, file: SignalFile, with_playbooks: bool
) -> tuple[RuleBook, SignalFile]:
    """The rule book with a plan for each of the file's strategies, and the file under them."""
    unlisted = sorted({signal.strategy for signal in file.signals} - book.signals.strategies.keys())
    plans = {name: file.plans.get(name) or _usual_plan(name, file.signals) for name in unlisted}
    if (listed := book.signals.strategies) and all(each.gate for each in listed.values()):
        # An export is named after its class, whatever its bot is called here.
        plans |= {n: {"gate": "observe", **plans[n]} for n in plans.keys() & file.plans.keys()}
    values = book.model_dump()
    values["signals"]["strategies"] |= plans
    # Examples that would run without these signals run beside them too.
    running = book.scanned().running if with_playbooks else ()
    values["playbooks"] = book.playbooks.with_only(running).model_dump()
    try:
        book = RuleBook.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        why = first["msg"].removeprefix("Value error, ")
        raise InputError(f"the signals' `strategy` column: {first['loc'][-1]}: {why}") from None
    # freqtrade's webhook carries no stop-loss, so an export's holds only if the plan asks for it.
    bare = file.plans.keys() - {name for name, own in listed.items() if own.stop == "signal"}
    signals = [replace(s, stop=None) if s.strategy in bare else s for s in file.signals]
    remarks = [*file.remarks, *(_block(name, plan) for name, plan in plans.items())]
    return book, replace(file, signals=signals, remarks=remarks)


def _usual_plan(name: str, signals: Sequence[OutsideSignal]) -> Mapping[str, str]:
    """The plan that adds the least to what the strategy's signals say."""
    own = [signal for signal in signals if signal.strategy == name]
    entries = [signal for signal in own if signal.side]
    stop = {"stop": "signal"} if all(each.stop for each in entries) else {"stop_atr": "2"}
    if len(entries) < len(own):
        return stop | {"target": "none"}
    return stop | (
        {"target": "signal"} if all(e.target for e in entries) else {"reward_ratio": "2"}
    )


def _block(name: str, plan: Mapping[str, str]) -> str:
    keys = ", ".join(f"{key}: {value}" for key, value in plan.items())
    return (
        f"{name} is not listed. For the daemon to trade it as here, put this in "
        f"rules/signals.yaml: strategies: {{{name}: {{{keys}}}}}"
    )


class RecordedSignals:
    def __init__(
        self, file: SignalFile, strategies: Mapping[str, Strategy], after: int, until: int
    ) -> None:
        """Only those fired after `after` and by `until` are taken in."""
        self.file = file
        self.receipts: list[Receipt] = []
        self._twins: dict[str | None, Receipt] = {}
        self._last: dict[tuple[str, str], Receipt] = {}
        self._last_entry: dict[tuple[str, str], Receipt] = {}
        self._recent: defaultdict[str, deque[int]] = defaultdict(deque)
        self._period = f"the replay rules on signals after {iso(after)} and up to {iso(until)}"
        for number, signal in enumerate(file.signals, 1):
            gate = strategies[signal.strategy].gate if signal.side else None
            receipt = Receipt(number, signal.time or 0, "file", signal, gate=gate)
            if after < receipt.received <= until:
                receipt = self._admit(receipt, signal, strategies[signal.strategy])
            else:
                receipt = receipt.refused(SignalRefusal.OUTSIDE_PERIOD, self._period)
            self.receipts.append(receipt)
        self._due = deque(each for each in self.receipts if each.status is SignalStatus.WAITING)
        entries = (r.signal.strategy for r in self._due if r.signal and r.signal.side)
        self.most_setups = sum(len(strategies[name].playbooks(name)) for name in entries)
        if not self._due:
            first, last = (iso(self.receipts[at].time) for at in (0, -1))
            raise InputError(f"the signals run from {first} to {last}, and {self._period}")

    def arrived(self, until: int | None) -> Sequence[Receipt]:
        due = []
        while self._due and (until is None or self._due[0].received <= until):
            due.append(self._due.popleft())
        return due

    def settle(self, receipt: Receipt) -> None:
        if receipt.status is SignalStatus.OPEN:  # No bot is there to report its result.
            receipt = replace(receipt, status=SignalStatus.DECIDED)
        self.receipts[receipt.number - 1] = receipt

    def in_period(self) -> list[Receipt]:
        return [each for each in self.receipts if each.reason is not SignalRefusal.OUTSIDE_PERIOD]

    def summary(self) -> dict[str, Any]:
        statuses = Counter(receipt.status for receipt in self.receipts)
        reasons = Counter(receipt.reason.value for receipt in self.receipts if receipt.reason)
        return {
            "read": len(self.receipts),
            "decided": statuses[SignalStatus.DECIDED],
            "closed": statuses[SignalStatus.CLOSED],
            "refused": dict(sorted(reasons.items())),
        }

    def caveats(self) -> list[str]:
        """A close that finds nothing to close is no news: most entries are not traded."""
        refused = self.summary()["refused"]
        refused.pop(SignalRefusal.NO_POSITION, None)
        why = ", ".join(f"{count:,} {reason}" for reason, count in refused.items())
        said = (
            f"Of {counted(len(self.receipts), 'signal')}, {sum(refused.values()):,} "
            f"became no setup ({why}): signal_outcomes.csv has each."
        )
        return [*self.file.remarks, *([said] if refused else [])]

    def _admit(self, receipt: Receipt, signal: OutsideSignal, strategy: Strategy) -> Receipt:
        key, recent = (signal.strategy, signal.symbol), self._recent[signal.strategy]
        while recent and recent[0] <= receipt.received - HOUR:
            recent.popleft()
        before = self._twins.get(identity(receipt)), self._last.get(key), self._last_entry.get(key)
        receipt = admit(receipt, signal, strategy, Earlier(*before, len(recent)))
        if receipt.status is SignalStatus.WAITING:
            self._twins[identity(receipt)] = self._last[key] = receipt
            recent.append(receipt.received)
            if signal.side:
                self._last_entry[key] = receipt
        return receipt
