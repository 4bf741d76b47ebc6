"""Studies one result: ledger, call, checks, one informed retry. Only then does the library move."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from kestrel.advisor.artefacts import Artefact
from kestrel.advisor.masking import mask_names, mask_numbers
from kestrel.advisor.prompt import Prompt
from kestrel.domain.lesson import Explanation, Lesson, LessonAudit, Reach, Scope, Study
from kestrel.domain.ports import Clock, Market, Notes
from kestrel.domain.result import DecisionResult
from kestrel.domain.ruling import Outcome, Ruling, Usage
from kestrel.domain.trade import Exit
from kestrel.lessons.evidence import EvidenceLedger, write_ledger
from kestrel.lessons.library import Library, features
from kestrel.lessons.prompt import retry_prompt, study_prompt
from kestrel.lessons.reply import Draft, Reply, read_reply
from kestrel.lessons.settings import LessonSettings
from kestrel.rules.threshold import REFUSALS

_ATTEMPTS = 2


@dataclass(frozen=True, slots=True)
class Learner:
    settings: LessonSettings
    library: Library
    draw: Callable[[Prompt, int], Awaitable[Artefact]]
    """One frozen sample for a prompt and an as-of time."""
    clock: Clock
    market: Market
    notes: Notes

    async def study(self, decision_result: DecisionResult) -> Study | None:
        """None for a result that is not chosen. What `draw` raises leaves the library as it was."""
        decision, setup = decision_result.decision, decision_result.decision.setup
        advice = decision.advice
        if advice is None or advice.ruling is None or not self._chosen(decision_result):
            return None
        universe = [history.symbol for history in self.market.universe()]
        universe += decision.candidates.values()

        def mask(text: str) -> str:
            return mask_numbers(mask_names(text, setup.symbol, universe))

        notes = self.notes.active(setup.symbol, decision_result.result.ended)
        later = [note for note in notes if note.received > setup.time]
        ledger = write_ledger(decision_result, advice, advice.ruling, later, mask)
        scopes = _offered(self.settings.scopes(setup.symbol), setup.symbol, universe)
        prompt, artefacts = study_prompt(ledger, list(scopes)), list[Artefact]()
        read: Reply | list[str] = []
        while isinstance(read, list) and len(artefacts) < _ATTEMPTS:
            asked = retry_prompt(prompt, read) if read else prompt
            artefacts.append(await self.draw(asked, decision_result.result.ended))
            sample, uses = artefacts[-1].samples[0], advice.ruling.lessons
            read = read_reply(sample, ledger, uses, list(scopes), setup.symbol, universe)
        now, keys = self.clock.now(), tuple(artefact.key for artefact in artefacts)
        usage = sum((artefact.usage for artefact in artefacts), Usage())
        if isinstance(read, list):
            return Study(decision.id, now, keys, usage, errors=tuple(read))
        self._apply(read, decision_result, advice.ruling, ledger, scopes, now)
        return Study(decision.id, now, keys, usage, _explanation(read))

    def _chosen(self, decision_result: DecisionResult) -> bool:
        outcome, result = decision_result.decision.outcome, decision_result.result
        if result.exit is Exit.END_OF_DATA:
            return False
        regretted = outcome in {*REFUSALS, Outcome.SWITCHED} and result.r >= self.settings.regret_r
        return outcome is Outcome.APPROVED or (regretted and self.settings.study != "trades")

    def _apply(
        self,
        reply: Reply,
        decision_result: DecisionResult,
        ruling: Ruling,
        ledger: EvidenceLedger,
        scopes: Mapping[Scope, Scope],
        now: int,
    ) -> None:
        setup = decision_result.decision.setup
        own = Scope(Reach.SYMBOL, setup.symbol)

        def lesson(draft: Draft, scope: Scope) -> Lesson:
            cited = tuple(ledger.entries[key] for key in draft.evidence)
            return Lesson(
                draft.text, scope, cited, features(setup), setup.id, now, playbook=setup.playbook
            )

        for audit, use in zip(reply.audits, ruling.lessons, strict=True):
            child = None if audit.refined is None else lesson(audit.refined, own)
            self.library.audit(LessonAudit(use, setup.id, now, audit.effect, audit.action), child)
        for draft in reply.symbol_lessons:
            self.library.learn(lesson(draft, own))
        for wider in reply.wider_lessons:
            self.library.learn(lesson(wider, scopes[wider.routed]))


def _offered(scopes: Sequence[Scope], symbol: str, universe: Sequence[str]) -> dict[Scope, Scope]:
    """Each scope by the name that the learner sees: a group may be named after a coin."""
    offered: dict[Scope, Scope] = {}
    for scope in scopes:
        shown = Scope(scope.reach, mask_names(scope.name, symbol, universe))
        if shown in offered:
            shown = Scope(scope.reach, f"{shown.name} {len(offered)}")
        offered[shown] = scope
    return offered


def _explanation(reply: Reply) -> Explanation:
    return Explanation(
        reply.primary_driver.text,
        tuple(factor.text for factor in reply.contributing_factors),
        reply.ruling_against_result,
        tuple(reply.worked),
        tuple(reply.failed),
        tuple(reply.missing_inputs),
        tuple(reply.data_lessons),
    )
