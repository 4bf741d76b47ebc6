"""A model's reason is public, and the operator's notes are not."""

import pytest

from kestrel.domain.context import make_note
from kestrel.domain.times import DAY
from kestrel.publiclog.record import WITHHELD, public_fields
from tests.loopback.model import says
from tests.support.advising import question
from tests.support.builders import T0
from tests.support.records import a_decision

TIP = "A friend at the foundation says that the team unlocks early."


@pytest.mark.parametrize("reason", ["More supply is coming.", "基金会的朋友说团队将提前解锁。"])
@pytest.mark.parametrize("noted", [True, False])
async def test_the_reason_of_a_model_that_saw_a_note_is_not_published(rig, reason, noted):
    notes = (make_note(T0, T0 + DAY, "BTCUSDT", "me", TIP),) * noted
    script = says(reason=reason, values={"context": "neutral"})

    advice = await rig.ask(script, question(notes=notes), samples=1)

    assert advice.ruling.reason == reason
    record = public_fields(a_decision(advice=advice), 1, "paper")
    assert record["reason"] == (WITHHELD if noted else reason)
