"""All that `kestrel rules check` looks for: what stops a load, and what would pass in silence."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from kestrel.config.home import Home
from kestrel.config.reader.draft import Draft
from kestrel.config.reader.mistakes import Mistake, MistakesError, Place, near_match
from kestrel.config.reader.tree import Node
from kestrel.config.rule_files import read_rule_files, rule_paths
from kestrel.config.settings import load_settings
from kestrel.domain.fields import Fault
from kestrel.domain.times import parse_span
from kestrel.rules.book import RuleBook
from kestrel.rules.flinch import Lexicon
from kestrel.rules.warnings import rule_warnings

# Nobody expects these to be read: backups, editors' own files, and notes.
_HARMLESS = (".*", "#*#", "*~", "*.bak", "*.old", "*.orig", "*.swp", "*.md", "README*")
_INSTRUCTIONS = "KESTREL_ADVISOR__INSTRUCTIONS"


@dataclass(frozen=True, slots=True)
class Checked:
    book: RuleBook | None
    """None where the rules would not load."""
    mistakes: list[Mistake]
    warnings: list[Mistake]
    """What is allowed but can hardly be meant, and the upgrade steps that are left."""
    live: bool


def check_rules(folder: Path, home: Home) -> Checked:
    book, mistakes, warnings, live = None, list[Mistake](), list[Mistake](), False
    try:
        draft, files = read_rule_files(folder)
        mistakes += (*_strays(folder), *_wording(files))
        warnings += draft.notes
        book = draft.finish(RuleBook)
        warnings += _placed(rule_warnings(book), files)
    except MistakesError as error:
        mistakes += error.mistakes
    try:
        settings = load_settings(home)
        live = settings.mode == "live"
        if book:
            misfits = book.playbooks.misfits(parse_span(settings.exchange.timeframe))
            mistakes += _placed(((("playbooks", *keys), why) for keys, why in misfits), files)
            place = _place_of_instructions(home)
            for why in _echoes(book.risk_lexicon, settings.advisor.instructions or ""):
                mistakes.append(Mistake(place, f"advisor.instructions: {why}"))
    except MistakesError as error:
        mistakes += error.mistakes
    return Checked(book, sorted(set(mistakes)), sorted(warnings), live)


def strategies_of(book: RuleBook, live: bool) -> str:
    """What proposes trades under these rules, in words."""
    running = book.scanned(live).running
    names = (
        *(name if name in book.playbooks.custom else f"{name} (an example)" for name in running),
        *(f"{name} ({each.gate or 'signals'})" for name, each in book.signals.strategies.items()),
    )
    return ", ".join(names) or "none"


def _placed(faults: Iterable[Fault], files: Node) -> Iterator[Mistake]:
    """Give each fault its file and line. Its first key names the file."""
    for keys, why in faults:
        names = list(map(str, keys))
        yield Mistake(files.at(names).place, f"{'.'.join(names[1:])}: {why}")


def _strays(folder: Path) -> Iterator[Mistake]:
    names = [path.name for path in rule_paths(folder).values()]
    for path in folder.iterdir():
        if path.name not in names and not path.is_dir() and not any(map(path.match, _HARMLESS)):
            near = near_match(path.name, names, cutoff=0.7)
            fix = f"if it is meant to be {near}, rename it" if near else "move it elsewhere"
            yield Mistake(Place(str(path), 1), f"this is no rule file, so it is ignored: {fix}")


def _wording(files: Node) -> Iterator[Mistake]:
    """Find lexicon words that never count, or that a prompt holds. Only the lexicon must load."""
    draft, tree = Draft(), files.child("risk_lexicon")
    draft.add(tree, Lexicon)
    try:
        lexicon = draft.finish(Lexicon)
    except MistakesError:
        return
    yield from _silenced_forms(lexicon, tree)
    for node, text in _prompt_texts(files.child("rubric")):
        yield from (Mistake(node.place, why) for why in _echoes(lexicon, text))


def _echoes(lexicon: Lexicon, prompt: str) -> Iterator[str]:
    for word in lexicon.on_either_side(prompt):
        cause = f"{word!r} is a lexicon word, and a model would echo it from the prompt"
        yield f"{cause}: word this without it"


def _place_of_instructions(home: Home) -> Place:
    if _INSTRUCTIONS in os.environ or not home.settings_file.is_file():
        return Place(_INSTRUCTIONS, 0)
    lines = enumerate(home.settings_file.read_bytes().splitlines(), 1)
    line = next((n for n, text in lines if re.match(rb"[^#]*\binstructions\W*:", text)), 1)
    return Place(str(home.settings_file), line)


def _silenced_forms(lexicon: Lexicon, tree: Node) -> Iterator[Mistake]:
    for group in ("terms", "long_terms", "short_terms"):
        for forms in tree.child(group).children().values():
            for form in forms.children().values():
                if not lexicon.on_either_side(str(form.value)):
                    cause = f"{form.value!r} is also under `ignore`, so it never counts"
                    yield Mistake(form.place, f"{cause}: remove one of the two")


def _prompt_texts(rubric: Node) -> Iterator[tuple[Node, str]]:
    variants = rubric.child("counter_signal"), *rubric.child("playbooks").children().values()
    for fact in rubric.child("facts").children().values():
        yield fact, str(fact.value)
    readings = (part.child("readings").children().items() for part in (rubric, *variants))
    for name, reading in chain.from_iterable(readings):
        yield reading, name
        nodes = [reading.child("question")]
        for value in reading.child("values").children().values():
            nodes += [value.child("value"), value.child("when")]
        yield from ((node, node.value) for node in nodes if isinstance(node.value, str))
