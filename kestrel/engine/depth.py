"""Has the market hold the history that playbooks, exit conditions and results rest on."""

from collections.abc import Iterable, Mapping

from kestrel.context.facts import LOOK_BACK
from kestrel.domain.market import Deeper
from kestrel.domain.ports import Market
from kestrel.domain.setup import Formula, Setup
from kestrel.domain.times import DAY
from kestrel.scanner.exit_signals import SECOND_LOOK
from kestrel.scanner.playbooks import Needs, Playbooks

_LONGEST_CATCH_UP = 30 * DAY


class HistoryDepth:
    def __init__(self, market: Market, open_setups: Iterable[Setup], last_close: int) -> None:
        """Exit conditions are also worked out for the closes missed since `last_close`."""
        self._market, self._last_close = market, last_close
        self._exits: set[Formula] = {setup.exit_when for setup in open_setups if setup.exit_when}
        self._missed: int | None = None if self._exits else 0
        self._known: tuple[Playbooks, int, Needs] | None = None

    def keep_for(self, setup: Setup) -> None:
        """Keep what its exit condition reads, whatever becomes of its playbook."""
        if setup.exit_when:
            self._exits.add(setup.exit_when)

    async def advance(
        self, close: int, playbooks: Playbooks, held: Iterable[str], followed: Mapping[str, int]
    ) -> None:
        """`followed` has the time of each symbol's oldest setup that awaits its result."""
        timeframe, known = self._market.timeframe, self._known
        if self._missed is None:
            self._missed = min(max(0, close - self._last_close), _LONGEST_CATCH_UP)
        if not (known and known[0] is playbooks and known[1] == len(self._exits)):
            needs = playbooks.needs(timeframe, self._exits, self._missed + 2 * SECOND_LOOK)
            known = self._known = playbooks, len(self._exits), needs
        longer = dict(known[2].candles)
        window = max(longer.pop(timeframe), LOOK_BACK // timeframe)
        also = *sorted(held), *sorted({*followed, *known[2].symbols})  # Exits wait for the first.
        await self._market.advance(close, window, also, Deeper(longer, followed))
