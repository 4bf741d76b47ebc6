"""Finds forms of words in text, in time linear in the text however many forms there are."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

import ahocorasick

# Normalising a long run of combining marks takes quadratic time, so runs are cut.
_LONGEST_CLUSTER = 8
# A joiner, Hangul's fillers and Mongolian's selectors: no width, yet not format characters.
_BLANK_LETTERS = "\u034f\u115f\u1160\u3164\uffa0\u180b\u180c\u180d"
_ASCII_SEPARATORS = str.maketrans("-/:\t\n\r\v\f", " " * 8)


@dataclass(frozen=True, slots=True)
class Match:
    """`text[start:end]` is a form of `term`."""

    term: str
    start: int
    end: int


def in_pieces(text: str, matches: Iterable[Match]) -> list[tuple[str, bool]]:
    """The whole text in pieces, each with whether it lies in a match."""
    marked = {at for match in matches for at in range(match.start, match.end)}
    runs = groupby(range(len(text)), key=marked.__contains__)
    return [("".join(text[at] for at in run), found) for found, run in runs]


class Matcher:
    def __init__(self, forms: Iterable[tuple[str, str]]) -> None:
        """Takes pairs of a term and one of its forms. A form may serve several terms."""
        terms: dict[str, list[str]] = {}
        for term, form in forms:
            terms.setdefault(fold_form(form), []).append(term)
        self._all = _automaton(terms)
        # Each step searches the forms' first letters one by one, and Chinese has hundreds of them.
        self._ascii = _automaton({form: names for form, names in terms.items() if form.isascii()})

    def find(self, text: str) -> Iterator[Match]:
        automaton = self._ascii if text.isascii() else self._all
        if not len(automaton):
            return
        folded, starts, ends = _fold(text)
        for last, (form, terms) in automaton.iter(folded):
            first = last - len(form) + 1
            if not _joined(folded, first - 1) and not _joined(folded, last):
                yield from (Match(term, starts[first], ends[last]) for term in terms)


@lru_cache(maxsize=8192)
def fold_form(form: str) -> str:
    """A form as it is compared. Empty where it has nothing that could be matched."""
    return " ".join(_fold(form)[0].split())


def _automaton(terms: dict[str, list[str]]) -> Any:
    automaton = ahocorasick.Automaton()
    for form, names in terms.items():
        automaton.add_word(form, (form, names))
    automaton.make_automaton()
    return automaton


def _fold(text: str) -> tuple[str, Sequence[int], Sequence[int]]:
    """The comparable text, and where in `text` each of its characters starts and ends."""
    if text.isascii():
        return text.lower().translate(_ASCII_SEPARATORS), range(len(text)), range(1, len(text) + 1)
    pieces, starts, ends = [], list[int](), list[int]()
    for cluster, start, end in _clusters(text):
        piece = _fold_cluster(cluster)
        pieces.append(piece)
        starts += [start] * len(piece)
        ends += [end] * len(piece)
    return "".join(pieces), starts, ends


def _clusters(text: str) -> Iterator[tuple[str, int, int]]:
    """Each visible character with its combining marks."""
    cluster, start, end = "", 0, 0
    for at, char in enumerate(text):
        if _invisible(char):
            continue
        if cluster and _combines(char) and len(cluster) < _LONGEST_CLUSTER:
            cluster, end = cluster + char, at + 1
            continue
        if cluster:
            yield cluster, start, end
        cluster, start, end = char, at, at + 1
    if cluster:
        yield cluster, start, end


@lru_cache(maxsize=8192)
def _combines(char: str) -> bool:
    """Half-width kana's voicing marks combine only once they are normalised."""
    return unicodedata.combining(unicodedata.normalize("NFKC", char)[0]) > 0


def _invisible(char: str) -> bool:
    selector = "\ufe00" <= char <= "\ufe0f" or "\U000e0100" <= char <= "\U000e01ef"
    return selector or char in _BLANK_LETTERS or unicodedata.category(char) == "Cf"


@lru_cache(maxsize=8192)
def _fold_cluster(cluster: str) -> str:
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", cluster).casefold())
    return "".join(" " if _separator(char) else char for char in folded)


def _separator(char: str) -> bool:
    return char.isspace() or char in "/:\u2212\u2044\u2215" or unicodedata.category(char) == "Pd"


def _joined(folded: str, left: int) -> bool:
    """Whether Latin letters stand on both sides of the gap after `left`."""
    return 0 <= left < len(folded) - 1 and _latin(folded[left]) and _latin(folded[left + 1])


@lru_cache(maxsize=8192)
def _latin(char: str) -> bool:
    return char.isalpha() and unicodedata.name(char, "").startswith("LATIN")
