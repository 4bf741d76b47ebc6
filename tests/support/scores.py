from kestrel.scorecard.scorecard import score
from kestrel.scorecard.scored import scored_result
from tests.support.builders import shipped_book


def scored(decided, curve, book=None, **more):
    """The scorecard of these decisions, each with its result, and of no trade."""
    rows = [scored_result(*pair, book or shipped_book()) for pair in decided]
    return score(rows, curve, [], **more)
