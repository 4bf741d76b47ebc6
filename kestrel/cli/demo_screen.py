"""What the demo prints, laid out for 80 columns."""

import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from kestrel.advisor.settings import AdvisorSettings
from kestrel.domain.decision import Decision
from kestrel.domain.ruling import Outcome
from kestrel.domain.text import one_line
from kestrel.domain.times import iso
from kestrel.rules.flinch import Lexicon
from kestrel.web.feed.wording import OUTCOMES, Words

_COLOURS = {"go": "green", "no": "red", "turn": "blue", "held": "default"}
_INDENT = 7
_PLUG_IN = (
    "export KESTREL_ADVISOR__PROVIDER=openai",
    "export KESTREL_ADVISOR__BASE_URL=http://localhost:11434/v1",
    "export KESTREL_ADVISOR__MODEL=your-model",
    "export KESTREL_ADVISOR__API_KEY=your-key    # if it needs one",
)


class Screen:
    def __init__(self, lexicon: Lexicon) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._lexicon, self._day = lexicon, ""
        self._outcomes = Counter[Outcome]()
        self._rules = Counter[str]()

    def opening(
        self, data: Path | None, symbols: int, advisor: AdvisorSettings, calls: int, address: str
    ) -> None:
        self._say("Kestrel: a scanner proposes, an advisor rules, fixed rules decide.", "bold")
        self._say()
        if data is None:
            self._fact("Market", f"Synthetic: {symbols} made-up coins on a fast clock.")
            self._fact("Context", "Synthetic too: made-up news, facts and an operator's note.")
        else:
            self._fact("Market", f"Candle files from {data}, on a fast clock.")
        if advisor.provider == "rubric":
            self._fact("Advisor", "The built-in rubric, applied in code. No language model.")
        else:
            self._fact("Advisor", f"The model {advisor.model}, for {calls} calls at most.")
        self._fact("Orders", "A dry run. Nothing reaches an exchange, and nothing is kept.")
        self._fact("Page", address)

    def link(self, name: str, address: str) -> None:
        """Print a link on one line, however long, so that it can be clicked."""
        self._say(Text.assemble((f"{name:<9}", "dim"), address), at=2, wrap=False)

    def decision(self, decision: Decision, turned_on: Sequence[str]) -> None:
        setup, advice, verdict = decision.setup, decision.advice, decision.verdict
        assert advice is not None
        assert verdict is not None
        self._outcomes[decision.outcome] += 1
        day, _, time = iso(setup.time).partition("T")
        if day != self._day:
            self._day = day
            self._say()
            self._say(f"{day} UTC ".ljust(self._width, "─"), "dim")
        outcome, ruling = OUTCOMES[decision.outcome], advice.ruling
        score = f"{setup.score}{ruling.score_delta:+d}" if ruling else f"{setup.score}"
        self._say(
            Text.assemble(
                (f"{time[:5]}  ", "dim"),
                (f"{outcome.label.upper():<16}", f"bold {_COLOURS[outcome.tone]}"),
                (f"{one_line(setup.symbol):<12} ", "bold"),
                f"{setup.side:<5}  ",
                (f"score {score}, needs {verdict.threshold}", "dim"),
            )
        )
        if ruling:
            self._say(self._reason(decision, ruling.reason), at=_INDENT)
        for line in turned_on:
            self._say(one_line(line), "magenta", _INDENT)
        for line in verdict.lines:
            rule = line.partition(":")[0]
            self._rules[rule] += rule != "F-072" or decision.outcome is Outcome.APPROVED
            colour = "yellow" if rule == "F-072" else "cyan"
            # In a file or a pipe an F-line stays whole, so that it can be searched for.
            self._say(one_line(line), colour, _INDENT, wrap=self._console.is_terminal)
        if sequel := _sequel(decision):
            self._say(f"→ {one_line(sequel)}", "dim", _INDENT)

    def note(self, message: str) -> None:
        self._say()
        self._say(one_line(message))

    def closing(self, advisor: AdvisorSettings) -> None:
        self._say()
        self._say("─" * self._width, "dim")
        counts = (f"{n} {OUTCOMES[kind].label.lower()}" for kind, n in self._outcomes.most_common())
        if self._outcomes:
            self._say(f"{self._outcomes.total()} decisions: {', '.join(counts)}.", "bold")
        else:
            self._say("The scanner found no setup to put to the advisor.")
        if flinches := self._rules["F-072"]:
            self._say(f"F-072 shrank {flinches} of the approvals for doubt in the wording.")
        if relaxed := self._rules["F-229/F-230"]:
            self._say(f"F-229/F-230 lowered the threshold for {relaxed}, after many refusals.")
        self._say("A demo shows how Kestrel decides, and says nothing about results.")
        if advisor.provider == "rubric":
            self.note("To plug in a model, name any OpenAI-compatible server and run this again:")
            for line in _PLUG_IN:
                self._say(line, "cyan", 2)
        self.note("Next, write settings and rules of your own:")
        if not shutil.which("kestrel") and (activate := Path(sys.prefix, "bin/activate")).exists():
            self._say(f". {shlex.quote(str(activate))}", "cyan", 2)
        self._say("kestrel init ~/paper", "cyan", 2)

    def still_serving(self, address: str, console: str) -> None:
        self._say()
        self._say(f"The page stays up at {address} until you press Ctrl-C.", "bold")
        self.link("Console", console)

    @property
    def _width(self) -> int:
        return min(self._console.width, 100)

    def _reason(self, decision: Decision, reason: str) -> Text:
        text = Text(f"“{one_line(reason[:600])}”")
        if decision.verdict and decision.verdict.flinch.risk_words:
            for match in self._lexicon.matches(text.plain, decision.setup.side):
                text.stylize("bold yellow", match.start, match.end)
        return text

    def _fact(self, name: str, text: str) -> None:
        self._say(Text.assemble((f"{name:<9}", "dim"), one_line(text)), at=2)

    def _say(self, text: str | Text = "", style: str = "", at: int = 0, wrap: bool = True) -> None:
        """Print the text `at` columns in."""
        styled = Text.assemble(text, style=style)
        for line in styled.wrap(self._console, max(self._width - at, 20)) if wrap else [styled]:
            line.rstrip()
            self._console.print(Text(" " * at) + line, soft_wrap=True)


def _sequel(decision: Decision) -> str:
    """What the first line and the reason leave unsaid."""
    if decision.outcome is Outcome.APPROVED and decision.verdict:
        flinch = decision.verdict.flinch
        return Words().flinch(float(flinch.position_scale), float(flinch.stop_tighten_pct))
    if decision.switch_to:
        return f"it prefers {decision.switch_to}"
    if decision.limit:
        return f"blocked by the limit {decision.limit}"
    if decision.advice and decision.advice.cause:
        return f"no trade: {decision.advice.cause.replace('_', ' ')}"
    return ""
