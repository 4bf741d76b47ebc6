"""An item of a feed. Its words only nominate an alarm: it takes the model's quorum to raise one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from kestrel.domain.context import NoteKind

HEADLINES_IN_A_BRIEF = 5


@dataclass(frozen=True, slots=True)
class Headline:
    """Outside text. It counts from `first_seen`, as `published` is only the outlet's claim."""

    title: str
    source: str
    published: int
    """Never after `first_seen`."""
    first_seen: int
    coins: tuple[str, ...] = ()
    """Those that it names, as `coin_of` spells them. With none, it is about the whole market."""
    nominates: NoteKind = NoteKind.NEWS


class News(Protocol):
    """Asks no outside source."""

    def ranked(self, symbol: str, time: int) -> Sequence[Headline]:
        """For a brief, best first: at most HEADLINES_IN_A_BRIEF of those seen by `time`.

        One that does not name the symbol's coin is about the whole market.
        """

    def nominates(self, symbol: str, since: int, until: int) -> bool:
        """Whether an item on the coin that was first seen in that time could be an alarm."""

    def between(self, symbol: str, since: int, until: int) -> Sequence[Headline]:
        """Likewise, of those first seen after `since` and by `until`."""

    def coin_names(self) -> Mapping[str, Sequence[str]]:
        """What the exchange and the operator call each coin, such as SOL: Solana, 索拉纳."""
