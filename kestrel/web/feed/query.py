"""Which records a visitor asks for, and the addresses at which they are found."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import quote, urlencode

from kestrel.domain.errors import InputError
from kestrel.domain.fields import read_symbol, whole_number
from kestrel.domain.ruling import Action, Outcome
from kestrel.domain.setup import Side
from kestrel.web.feed.language import DEFAULT

FILTERS = ("outcome", "rule", "symbol", "side", "playbook", "ruling")
PAGE_SIZE, LARGEST_PAGE = 30, 500

_NAME_START = 30
_CHOICES: dict[str, tuple[str, ...]] = {
    "outcome": tuple(Outcome),
    "rule": ("flinch", "relaxed"),
    "side": tuple(Side),
    "ruling": tuple(Action),
}


@dataclass(frozen=True, slots=True)
class Query:
    filters: Mapping[str, str] = field(default_factory=dict)
    before: int | None = None
    after: int | None = None
    """With `after`, records come oldest first; otherwise newest first."""
    limit: int = PAGE_SIZE

    def where(self, name: str, value: str | None) -> "Query":
        """The first page, with one filter set or cleared."""
        others = {key: kept for key, kept in self.filters.items() if key != name}
        return Query(others if value is None else {**others, name: value})

    def beyond(self, seq: int) -> "Query":
        """The page after one that ends at `seq`."""
        return replace(self, before=seq) if self.after is None else replace(self, after=seq)


def read_query(parameters: Iterable[tuple[str, str]], strict: bool) -> Query:
    """A page lets unknown names pass, as shared links collect them; a program is told."""
    filters, numbers = {}, {}
    for name, value in parameters:
        if name in filters or name in numbers:
            raise InputError(f"{name} is given twice: it takes one value")
        if name in FILTERS and value.strip():
            filters[name] = _filter_value(name, value.strip())
        elif name in ("before", "after", "limit") and value.strip():
            numbers[name] = whole_number(name, value)
        elif strict and value.strip():
            known = ", ".join((*FILTERS, "before", "after", "limit"))
            raise InputError(f"{name[:40]!r} is not a parameter: use {known}")
    limit = numbers.get("limit", PAGE_SIZE)
    if not 1 <= limit <= LARGEST_PAGE:
        raise InputError(f"limit must be from 1 to {LARGEST_PAGE}")
    return Query(filters, numbers.get("before"), numbers.get("after"), limit)


def _filter_value(name: str, value: str) -> str:
    if name == "symbol":
        return read_symbol(value[:40])
    if name not in _CHOICES:
        return value
    for choice in _CHOICES[name]:
        if choice.lower() == value.lower():
            return str(choice)
    raise InputError(f"{name} must be one of {', '.join(_CHOICES[name])}, not {value[:40]!r}")


@dataclass(frozen=True, slots=True)
class Links:
    """Addresses are relative, so that the site works under any prefix and from a folder."""

    static: bool = False
    root: str = "./"
    language: str = DEFAULT

    def decision(self, seq: int) -> str:
        return f"{self.root}d/{seq}.{self._suffix('html')}"

    def page(self, query: Query) -> str:
        suffix = self._suffix("html")
        return self._address(query, "", f"index.{suffix}", suffix)

    def atom(self, filters: Mapping[str, str]) -> str:
        """A feed reader keeps no choice of language, so the address holds it."""
        if self.static:
            return f"{self.root}feed.{self._suffix('atom')}"
        given = {**filters, **({} if self.language == DEFAULT else {"lang": self.language})}
        return f"{self.root}feed.atom{'?' if given else ''}{urlencode(given)}"

    def translated(self, place: Query | int, language: str) -> str:
        """A list or a decision in another language."""
        links = replace(self, language=language)
        address = links.page(place) if isinstance(place, Query) else links.decision(place)
        return f"{address}{'&' if '?' in address else '?'}lang={language}"

    def json(self, query: Query) -> str:
        return self._address(query, "decisions.json", "decisions.json", "json")

    def narrowed(self, query: Query, name: str, value: str | None) -> str:
        """A server combines filters. An export has pages for one at a time."""
        return self.page((Query() if self.static else query).where(name, value))

    def menu(self, query: Query, name: str, values: Iterable[str]) -> list[tuple[str, str]]:
        """Each value with its `narrowed` address. There may be hundreds of symbols a page."""
        if self.static:
            return [(value, self.narrowed(query, name, value)) for value in values]
        others = self.narrowed(query, name, None)
        start = f"{others}{'&' if '?' in others else '?'}{name}="
        return [(value, start + quote(value, safe="")) for value in values]

    def _suffix(self, kind: str) -> str:
        """A server answers one address in either language. An export has a file for each."""
        return f"{self.language}.{kind}" if self.static and self.language != DEFAULT else kind

    def _address(self, query: Query, served: str, first: str, suffix: str) -> str:
        parts: dict[str, object] = {
            **{name: query.filters[name] for name in FILTERS if name in query.filters},
            "before": query.before,
            "after": query.after,
            "limit": None if query.limit == PAGE_SIZE else query.limit,
        }
        given = {name: str(value) for name, value in parts.items() if value is not None}
        if not given:
            return self.root + (first if self.static else served)
        if not self.static:
            return f"{self.root}{served}?{urlencode(given)}"
        stem = "-".join(f"{name}-{_file_safe(value)}" for name, value in given.items())
        return f"{self.root}list/{stem}.{suffix}"


def _file_safe(value: str) -> str:
    """Short enough for a file's name, and distinct where two long values begin alike."""
    start = re.sub(r"[^A-Za-z0-9_]", lambda match: f"~{ord(match[0]):x}", value[:_NAME_START])
    if len(value) <= _NAME_START:
        return start
    return f"{start}-{hashlib.sha256(value.encode()).hexdigest()[:10]}"
