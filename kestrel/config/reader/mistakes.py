"""A mistake, where it stands, and the error that carries them all."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from kestrel.domain.errors import InputError
from kestrel.domain.text import one_line

_MOST_SHOWN = 100


@dataclass(frozen=True, slots=True, order=True)
class Place:
    source: str
    """A file, or an environment variable."""
    line: int = 0
    """From 1. A variable has none."""

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


@dataclass(frozen=True, slots=True, order=True)
class Mistake:
    place: Place
    message: str
    """The cause, then the fix."""

    def __str__(self) -> str:
        return one_line(f"{self.place}: {self.message}")


class MistakesError(InputError):
    """Reads as one line a mistake, by file and line."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = tuple(sorted(set(mistakes)))
        super().__init__(self.mistakes)

    def __str__(self) -> str:
        lines = [str(mistake) for mistake in self.mistakes[:_MOST_SHOWN]]
        if more := len(self.mistakes) - len(lines):
            lines.append(f"... and {more} more")
        return "\n".join(lines)


def mistake_at(source: object, line: int, message: str) -> MistakesError:
    """A mistake after which nothing more of a file can be read."""
    return MistakesError([Mistake(Place(str(source), line), message)])


def near_match(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    spellings = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:100].lower(), spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None
