"""Watches the advice of a long run, and tells the operator once of each thing that is wrong."""

from collections import deque
from collections.abc import Callable

from kestrel.advisor.rubric import LABEL
from kestrel.domain.ports import Alerts
from kestrel.domain.ruling import Advice, Cause, Outcome
from kestrel.domain.text import one_line

FAILURES_IN_A_RUN = 3
RECENT = 20
ABSTENTIONS_TO_ALERT, ABSTENTIONS_TO_CLEAR = 8, 4
"""Of the recent rulings. The gap keeps a share near the line from alerting again and again."""

_UNDECIDED = (Cause.SPLIT_RULING, Cause.SPLIT_READING, Cause.NARROW_LEAD, Cause.INSUFFICIENT)


class AdviceAlerts:
    def __init__(
        self, alerts: Alerts, served: list[str], keep: Callable[[list[str]], None]
    ) -> None:
        """`served` is the names that the model has answered under, and `keep` stores them."""
        self._alerts, self._served, self._keep = alerts, served, keep
        self._failures = self._successes = 0
        self._undecided = deque[bool](maxlen=RECENT)

    def see(self, advice: Advice) -> None:
        if advice.cause is Cause.BUDGET:
            self._alerts.fault(
                "advisor_budget",
                f"No entries for now: {advice.detail} (`advisor.budget`). It renews at 00:00 UTC. "
                "Open positions are still managed.",
            )
            return
        if answered := advice.artefact or advice.usage.calls:
            self._alerts.clear("advisor_budget")
        # A ruling in code asked no model, so it is no sign that one has recovered.
        if answered or advice.ruling is None or advice.model != LABEL:
            self._see_failures(advice)
        self._see_served(advice)

    def _see_failures(self, advice: Advice) -> None:
        if advice.cause and advice.cause.outcome is Outcome.ADVISOR_FAILED:
            self._failures, self._successes = self._failures + 1, 0
            if self._failures >= FAILURES_IN_A_RUN:
                self._alerts.fault(
                    "advisor_failing",
                    f"The advisor has failed {self._failures} times in a row, so there are no "
                    f"entries: {one_line(advice.detail)}. Open positions are still managed.",
                )
            return
        self._failures, self._successes = 0, self._successes + 1
        # One lucky answer from a flaky provider is not a recovery.
        if self._successes >= FAILURES_IN_A_RUN:
            self._alerts.clear("advisor_failing")
        self._undecided.append(advice.cause in _UNDECIDED)
        if (count := sum(self._undecided)) >= ABSTENTIONS_TO_ALERT:
            self._alerts.fault(
                "advisor_abstaining",
                f"The advisor's samples did not agree on {count} of its last "
                f"{len(self._undecided)} rulings. Check it with `kestrel advisor audit`.",
            )
        elif count <= ABSTENTIONS_TO_CLEAR:
            self._alerts.clear("advisor_abstaining")

    def _see_served(self, advice: Advice) -> None:
        names = advice.served_model.split(", ") if advice.served_model else []
        for name in (name for name in names if name not in self._served):
            if self._served:
                self._alerts.event(
                    f"The provider now answers as {one_line(name)}, where it was "
                    f"{one_line(self._served[-1])}. Run `kestrel advisor audit` again."
                )
            self._served = [*self._served[-RECENT:], name]
            self._keep(self._served)
