"""All that `kestrel rules check` looks for: what stops a load, and what would pass in silence."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from kestrel.config.home import Home
from kestrel.config.reader.draft import Draft
from kestrel.config.reader.mistakes import Mistake, MistakesError, Place, near_match
from kestrel.config.reader.tree import Node
from kestrel.config.rule_files import RuleFile, read_rule_files, rule_paths
from kestrel.config.settings import load_settings
from kestrel.domain.fields import Fault
from kestrel.domain.setup import Side
from kestrel.domain.times import parse_span
from kestrel.rules.book import RuleBook
from kestrel.rules.doubts import doubts
from kestrel.rules.flinch import Lexicon

# Nobody expects these to be read: backups, editors' own files, and notes.
_HARMLESS = (".*", "#*#", "*~", "*.bak", "*.old", "*.orig", "*.swp", "*.md", "README*")


@dataclass(frozen=True, slots=True)
class Checked:
    book: RuleBook | None
    """None where the rules would not load."""
    mistakes: tuple[Mistake, ...]
    warnings: tuple[Mistake, ...] = ()
    """What is allowed, but can hardly be meant."""


def check_rules(folder: Path, home: Home) -> Checked:
    book, mistakes, warnings = None, list[Mistake](), list[Mistake]()
    try:
        draft, files = read_rule_files(folder)
        mistakes += _strays(folder)
        mistakes += _wording(files)
        book = draft.finish(RuleBook)
        warnings += _placed(doubts(book), files)
    except MistakesError as error:
        mistakes += error.mistakes
    try:
        timeframe = parse_span(load_settings(home).exchange.timeframe)
        if book:
            misfits = book.playbooks.misfits(timeframe)
            mistakes += _placed(((("playbooks", *keys), why) for keys, why in misfits), files)
    except MistakesError as error:
        mistakes += error.mistakes
    return Checked(book, MistakesError(mistakes).mistakes, tuple(sorted(warnings)))


def _placed(faults: Iterable[Fault], files: Mapping[str, RuleFile]) -> Iterator[Mistake]:
    """The first key of each names its file."""
    for keys, why in faults:
        file, *names = map(str, keys)
        node = reduce(Node.child, names, files[file].tree)
        yield Mistake(node.place, f"{'.'.join(names)}: {why}")


def _strays(folder: Path) -> Iterator[Mistake]:
    names = [path.name for path in rule_paths(folder).values()]
    for path in folder.iterdir():
        if path.name not in names and not path.is_dir() and not any(map(path.match, _HARMLESS)):
            near = near_match(path.name, names, cutoff=0.7)
            fix = f"if it is meant to be {near}, rename it" if near else "move it elsewhere"
            yield Mistake(Place(str(path), 1), f"this is no rule file, so it is ignored: {fix}")


def _wording(files: Mapping[str, RuleFile]) -> Iterator[Mistake]:
    """Needs only the lexicon to be sound, so that other mistakes do not hide these."""
    if "risk_lexicon" not in files:
        return
    draft = Draft()
    draft.add(files["risk_lexicon"].tree, Lexicon)
    try:
        lexicon = draft.finish(Lexicon)
    except MistakesError:
        return
    yield from _silenced_forms(lexicon, files["risk_lexicon"].tree)
    for node, text in _prompt_texts(files["rubric"].tree) if "rubric" in files else ():
        for match in lexicon.matches(text, Side.SHORT):
            word = text[match.start : match.end]
            cause = f"{word!r} is a lexicon word, and a model would echo it from the prompt"
            yield Mistake(node.place, f"{cause}: word this without it")


def _silenced_forms(lexicon: Lexicon, tree: Node) -> Iterator[Mistake]:
    for group in ("terms", "short_terms"):
        for forms in tree.child(group).children().values():
            for form in forms.children().values():
                if not lexicon.matches(str(form.value), Side.SHORT):
                    cause = f"{form.value!r} is also under `ignore`, so it never counts"
                    yield Mistake(form.place, f"{cause}: remove one of the two")


def _prompt_texts(rubric: Node) -> Iterator[tuple[Node, str]]:
    for name, reading in rubric.child("readings").children().items():
        yield reading, name
        nodes = [reading.child("question")]
        for value in reading.child("values").children().values():
            nodes += [value.child("value"), value.child("when")]
        yield from ((node, node.value) for node in nodes if isinstance(node.value, str))
