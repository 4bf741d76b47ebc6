"""Studies one result: ledger, call, checks, one informed retry. Only then does the library move."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kestrel.advisor.artefacts import Artefact
from kestrel.advisor.masking import Masker
from kestrel.advisor.prompt import Draw
from kestrel.advisor.rubric import LABEL
from kestrel.domain.lesson import Diagnosis, Fate, Lesson, LessonAudit, Reach, Scope, Study
from kestrel.domain.ports import World
from kestrel.domain.result import DecisionResult
from kestrel.domain.ruling import Outcome, Ruling, Usage
from kestrel.domain.trade import Exit
from kestrel.lessons.evidence import Ledger, write_ledger
from kestrel.lessons.library import Library, effect_by_result, features
from kestrel.lessons.prompt import retry_prompt, study_prompt
from kestrel.lessons.reply import LessonDraft, StudyReply, read_reply
from kestrel.lessons.settings import LessonSettings
from kestrel.rules.threshold import REFUSALS

_ATTEMPTS = 2


@dataclass(frozen=True, slots=True)
class Learner:
    settings: LessonSettings
    library: Library
    draw: Draw
    world: World

    async def study(self, decision_result: DecisionResult) -> Study | None:
        """None for a result that is not chosen. What `draw` raises leaves the library as it was."""
        decision, ended = decision_result.decision, decision_result.result.ended
        setup, advice = decision.setup, decision.advice
        # What code vetoed was no ruling of the model's, and no lesson could change it.
        if advice is None or advice.ruling is None or advice.model == LABEL:
            return None
        if decision_result.result.exit is Exit.END_OF_DATA:
            return None
        if not self._chosen(decision_result, advice.ruling):
            self._audit_by_result(decision_result, advice.ruling)
            return None
        universe = [history.symbol for history in self.world.market.universe()]
        universe += decision.candidates.values()
        masker = Masker(setup.symbol, universe, self.world.news.coin_names(), setup.time)
        peers = self.settings.peers(setup.symbol)
        ledger = write_ledger(self.world, decision_result, advice.ruling, peers, masker)
        scopes = _offered(self.settings.scopes(setup.symbol), masker)
        prompt = study_prompt(ledger, list(scopes), audits=bool(advice.ruling.lessons))
        artefacts = list[Artefact]()
        read: StudyReply | list[str] = []
        while isinstance(read, list) and len(artefacts) < _ATTEMPTS:
            asked = retry_prompt(prompt, read) if read else prompt
            artefacts.append(await self.draw(asked, ended))
            sample, uses = artefacts[-1].samples[0], advice.ruling.lessons
            read = read_reply(sample, ledger, uses, list(scopes), masker)
        now, keys = self.world.clock.now(), tuple(artefact.key for artefact in artefacts)
        usage = sum((artefact.usage for artefact in artefacts), Usage())
        if isinstance(read, list):
            return Study(decision.id, now, keys, usage, errors=tuple(read))
        self._apply(read, decision_result, advice.ruling, ledger, scopes, now)
        return Study(decision.id, now, keys, usage, _diagnosis(read))

    def _chosen(self, decision_result: DecisionResult, ruling: Ruling) -> bool:
        outcome = decision_result.decision.outcome
        if outcome not in {*REFUSALS, Outcome.SWITCHED} or self.settings.study == "trades":
            return outcome is Outcome.APPROVED
        relied = any(use.relied_on for use in ruling.lessons)
        return relied or decision_result.result.r >= self.settings.regret_r

    def _audit_by_result(self, decision_result: DecisionResult, ruling: Ruling) -> None:
        """Audit a ruling's lessons with no model, so that a right refusal counts too."""
        decision, r = decision_result.decision, decision_result.result.r
        cited = (f"The outcome was {decision.outcome}, and the setup made {r:+.2f} R",)
        now = self.world.clock.now()
        for use in ruling.lessons:
            effect = effect_by_result(use, ruling, decision_result)
            self.library.audit(LessonAudit(use, decision.id, now, effect, Fate.KEEP, r, cited))

    def _apply(
        self,
        reply: StudyReply,
        decision_result: DecisionResult,
        ruling: Ruling,
        ledger: Ledger,
        scopes: Mapping[Scope, Scope],
        now: int,
    ) -> None:
        setup, r = decision_result.decision.setup, decision_result.result.r
        own = Scope(Reach.SYMBOL, setup.symbol)

        def lesson(draft: LessonDraft, scope: Scope) -> Lesson:
            cited = tuple(ledger[key] for key in draft.evidence)
            return Lesson(draft.text, scope, cited, features(setup), setup.id, now, setup.playbook)

        for audit, use in zip(reply.audits, ruling.lessons, strict=True):
            child = None if audit.refined is None else lesson(audit.refined, own)
            cited = tuple(ledger[key] for key in audit.evidence)
            judged = LessonAudit(use, setup.id, now, audit.effect, audit.action, r, cited)
            self.library.audit(judged, child)
        for draft in reply.symbol_lessons:
            self.library.learn(lesson(draft, own))
        for wider in reply.wider_lessons:
            self.library.learn(lesson(wider, scopes[wider.routed]))


def _offered(scopes: Sequence[Scope], masker: Masker) -> dict[Scope, Scope]:
    """Each scope by the name that the learner sees: a group may be named after a coin."""
    offered: dict[Scope, Scope] = {}
    for scope in scopes:
        shown = Scope(scope.reach, masker.without_names(scope.name))
        if shown in offered:
            shown = Scope(scope.reach, f"{shown.name} {len(offered)}")
        offered[shown] = scope
    return offered


def _diagnosis(reply: StudyReply) -> Diagnosis:
    return Diagnosis(
        reply.primary_driver.text,
        tuple(factor.text for factor in reply.contributing_factors),
        reply.ruling_against_result,
        tuple(reply.worked),
        tuple(reply.failed),
        tuple(reply.missing_inputs),
        tuple(reply.data_lessons),
        reply.primary_driver.category,
    )
