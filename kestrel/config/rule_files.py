"""Reads a folder of rule files into one rule book, or into every mistake that they hold."""

import os
from functools import lru_cache
from pathlib import Path

from kestrel.config.migrations import migrated, upgrade_steps
from kestrel.config.reader.draft import Draft
from kestrel.config.reader.mistakes import MistakesError, Place, mistake_at
from kestrel.config.reader.text import read_text
from kestrel.config.reader.tree import Node, parse
from kestrel.rules.book import RuleBook
from kestrel.system.files import file_state


def load_rule_book(folder: Path | str) -> RuleBook:
    """Read the rule files. Raises InputError, with a `file:line` for each mistake."""
    draft, _ = read_rule_files(Path(folder))
    return draft.finish(RuleBook)


def cached_rule_book(folder: Path) -> RuleBook:
    """The rule book, read again only when one of its files has changed."""
    return _book_of(folder, tuple(map(file_state, rule_paths(folder).values())))


@lru_cache(maxsize=1)
def _book_of(folder: Path, states: object) -> RuleBook:
    return load_rule_book(folder)


def rule_paths(folder: Path) -> dict[str, Path]:
    return {name: folder / f"{name}.yaml" for name in RuleBook.model_fields}


def read_rule_files(folder: Path) -> tuple[Draft, Node]:
    """The draft of a book, and a tree with a key for each file that could be parsed."""
    if not folder.is_dir():
        fix = "name the folder that holds threshold.yaml and the other rule files"
        raise mistake_at(folder, 0, f"there is no such folder: {fix}")
    draft, files = Draft(unsaid=1), {}
    for name, path in rule_paths(folder).items():
        optional = not RuleBook.model_fields[name].is_required()
        if optional and not os.path.lexists(path):
            continue
        try:
            text = read_text(path)
            tree = parse(text, str(path), draft.mistakes)
            # It may be all comments, but a blank file is what a failed save leaves.
            if tree is None and not (optional and text.strip()):
                fix = "restore it, or delete it and let `kestrel init` write the shipped one"
                raise mistake_at(path, 1, f"the file is empty: {fix}")
            files[name] = tree or Node({}, Place(str(path), 1))
        except MistakesError as error:
            draft.give_up((name,), error)
    book = Node(files, Place(str(folder)))
    draft.notes += upgrade_steps(book)
    draft.add(Node(migrated(files), book.place), RuleBook)
    return draft, book
