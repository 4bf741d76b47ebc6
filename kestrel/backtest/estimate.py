"""What a replay with a model is likely to cost. It makes no call, and writes nothing.

The engine runs with the answers that are frozen, and the rubric stands in for those that are not.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kestrel.advisor.brief import write_brief
from kestrel.advisor.budget import priced, worst_case
from kestrel.advisor.extraction import reading_prompt
from kestrel.advisor.prompt import Prompt, write_prompt
from kestrel.advisor.quorum import first_draw
from kestrel.advisor.reply import NoSampleError
from kestrel.advisor.rubric import RubricAdvisor
from kestrel.advisor.settings import AdvisorSettings, ModelSettings
from kestrel.backtest.model_calls import CALLS_A_STUDY, most_rulings
from kestrel.backtest.replay import Options, prepare
from kestrel.backtest.simulation import OnProgress, Simulation
from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.domain.context import Headline
from kestrel.domain.result import DecisionResult
from kestrel.domain.ruling import Advice, Cause, Question, Usage
from kestrel.domain.text import counted
from kestrel.engine.learning import Learning
from kestrel.rules.book import RuleBook
from kestrel.wiring.advisor import (
    OpenAdvisor,
    learner_model,
    open_learning,
    open_replay_advisor,
    open_shadows,
    run_budget,
    sampled,
)

_BYTES_A_TOKEN = 4
_REPLY_TOKENS, _READING_TOKENS = 80, 20
_STUDY = Usage(1, 1500, 600)
"""The usual sizes, without a model's thinking."""


@dataclass
class Bill:
    """The calls and cost of one asker: the advisor, the reader, the learner or a shadow."""

    model: ModelSettings
    questions: int = 0
    frozen: int = 0
    likely: Usage = field(default_factory=Usage)
    longest: Usage = field(default_factory=Usage)
    """With every sample drawn, and every reply as long as it may be."""

    def add(self, call: Usage, worst: Usage, likely_calls: int, most_calls: int) -> None:
        self.questions += 1
        self.likely += sum([priced(self.model, call)] * likely_calls, Usage())
        self.longest += sum([worst] * most_calls, Usage())

    def as_json(self) -> dict[str, Any]:
        free = self.likely.calls and self.model.prices is None
        return {
            "questions": self.questions,
            "frozen": self.frozen,
            "calls": self.likely.calls,
            "tokens": self.likely.tokens,
            "cost": None if free else round(float(self.likely.cost), 4),
            "cost_if_longest": None if free else round(float(self.longest.cost), 4),
        }


@dataclass
class _StandIn:
    advisor: OpenAdvisor
    settings: AdvisorSettings
    bill: Bill
    reading: Bill
    titles: set[str] = field(default_factory=set)

    async def rule(self, question: Question, book: RuleBook) -> Advice:
        advice, settings = await self.advisor.rule(question, book), self.settings
        for item in question.headlines if advice.reports else ():
            await self._read(item, question)
        if advice.cause is not Cause.NOT_FROZEN:
            self.bill.frozen += advice.artefact is not None
            return advice
        if question.held or settings.provider == "rubric":
            return await RubricAdvisor(settings.language).rule(question, book)
        prompt = write_prompt(settings, write_brief(question, book))
        call = Usage(1, _tokens(prompt), min(_REPLY_TOKENS, settings.max_tokens))
        samples = settings.samples
        self.bill.add(call, worst_case(settings, prompt), first_draw(samples), samples)
        # Under the model's name, as the rubric's own rulings are not studied.
        ruled = await RubricAdvisor(settings.language).rule(question, book)
        return replace(ruled, model=advice.model)

    async def _read(self, item: Headline, question: Question) -> None:
        if (reader := self.advisor.reader) is None or item.title in self.titles:
            return
        self.titles.add(item.title)
        try:
            await reader.read([item], question.coin_names)
            self.reading.frozen += 1
        except NoSampleError:
            prompt, model = reading_prompt(item.title), reader.settings
            call = Usage(1, _tokens(prompt), _READING_TOKENS)
            self.reading.add(call, worst_case(model, prompt), 1, model.samples)


async def estimate_replay(
    home: Home, data: Path, options: Options, progress: OnProgress | None = None
) -> dict[str, Any]:
    settings, book, recording, _, options = prepare(home, data, options)
    with closing(Simulation(recording, settings.paper, book, options.period)) as simulation:
        bills = await _bills(simulation, settings, home, options, progress)
        rulings = most_rulings(simulation)
    askers = {name: bill.as_json() for name, bill in bills.items()}
    a_ruling = sampled(settings.advisor, options.stable).samples * ("advisor" in bills)
    a_ruling += CALLS_A_STUDY * ("learner" in bills)
    others = [bill for name, bill in bills.items() if name not in ("advisor", "learner")]
    costs = [asker["cost"] for asker in askers.values()]
    return {
        "calls": sum(asker["calls"] for asker in askers.values()),
        "tokens": sum(asker["tokens"] for asker in askers.values()),
        "cost": None if None in costs else round(sum(costs), 4),
        "most_calls": rulings * a_ruling + sum(bill.longest.calls for bill in others),
        "max_calls": options.max_calls,
        "askers": askers,
    }


async def _bills(
    simulation: Simulation,
    settings: Settings,
    home: Home,
    options: Options,
    progress: OnProgress | None,
) -> dict[str, Bill]:
    bills = {"advisor": Bill(settings.advisor), "learner": Bill(learner_model(settings))}
    bills["reader"] = reading = Bill(settings.news_reader or settings.advisor)
    reads = open_replay_advisor(settings.advisor, home, 0, options.stable, True, settings.reader)
    async with reads as advisor:
        learning = open_learning(settings, advisor, simulation.database, simulation.world)
        learning, studies = learning if options.lessons else None, bills["learner"]

        async def learn(results: Sequence[DecisionResult]) -> None:
            for result in results if learning else ():
                await _study(learning, result, studies)

        stand_in = _StandIn(
            advisor, sampled(settings.advisor, options.stable), bills["advisor"], reading
        )
        library = learning.library if learning else None
        await simulation.run(stand_in, None, progress, library, learn, bool(settings.shadows))
    used = {"advisor": settings.advisor.provider != "rubric", "learner": learning is not None}
    used["reader"] = bool(reading.questions or reading.frozen)
    bills = {name: bill for name, bill in bills.items() if used[name]}
    opening = open_shadows(settings, home, lambda *_: run_budget(0), options.stable, True)
    async with opening as shadows:
        for name, own, shadow_advisor, _ in shadows:
            if own.provider != "rubric":
                bill = bills[f"shadows.{name}"] = Bill(own)
                assert isinstance(shadow_advisor, OpenAdvisor)
                stand_in = _StandIn(shadow_advisor, own, bill, reading=bill)
                for question in simulation.shadow_questions:
                    await stand_in.rule(question, simulation.book)
    return bills


async def _study(learning: Learning | None, result: DecisionResult, bill: Bill) -> None:
    assert learning
    try:
        await learning.learn([result])
    except NoSampleError:
        worst = priced(bill.model, replace(_STUDY, output_tokens=bill.model.max_tokens))
        bill.add(_STUDY, worst, 1, CALLS_A_STUDY)


def _tokens(prompt: Prompt) -> int:
    return len(f"{prompt.system}{prompt.user}{prompt.schema}".encode()) // _BYTES_A_TOKEN


def estimate_lines(estimate: dict[str, Any]) -> list[str]:
    askers = estimate["askers"]
    if not askers:
        return ["This replay calls no model: the advisor is the rubric, and costs nothing."]
    known = sum(asker["cost"] or 0 for asker in askers.values())
    lines = [f"This replay is likely to make about {_spending(estimate, known)}. No call was made."]
    for name, asker in askers.items():
        asked = counted(asker["questions"], "question")
        frozen = f"; {asker['frozen']:,} more are frozen, and free" if asker["frozen"] else ""
        longest = asker["cost_if_longest"]
        dearest = f", or {longest:,.2f} with the longest replies" if longest else ""
        lines.append(f"  {name}: {asked}, {_spending(asker)}{dearest}{frozen}")
    if estimate["calls"]:
        lines.append(
            "That takes the model to rule as the rubric does. One that refuses more leaves room "
            f"to be asked more, up to {counted(estimate['most_calls'], 'call')}."
        )
    own = [asker["calls"] for name, asker in askers.items() if name.startswith("shadows.")]
    if max([estimate["calls"] - sum(own), *own]) > estimate["max_calls"]:
        lines.append(f"That is over --max-calls ({estimate['max_calls']:,}): raise it, or rerun.")
    return lines


def _spending(figures: dict[str, Any], known: float = 0) -> str:
    """`known` is the cost of those that have a price."""
    cost = figures["cost"]
    money = "no price is set" if cost is None else f"costing {cost:,.2f}"
    if cost is None and known:
        money = f"costing {known:,.2f} where a price is set"
    return f"{counted(figures['calls'], 'call')} ({figures['tokens']:,} tokens, {money})"
