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


@pytest.mark.parametrize(
    ("text", "reading", "reason", "published"),
    [
        (TIP, "neutral", "Volume agrees, though tokens are unlocked soon.", False),
        (TIP, "neutral", "Volume agrees, whatever the note says.", False),
        (TIP, "adverse", "More supply is coming.", False),
        ("内部消息：团队明天抛售。", "neutral", "顺势，但团队可能卖出。", False),
        ("内部消息：团队明天抛售。", "neutral", "顺势，成交量充足。", True),
        (TIP, "neutral", "The trend and the volume agree with this long.", True),
    ],
)
async def test_a_reason_that_draws_on_a_note_is_not_published(
    rig, text, reading, reason, published
):
    note = make_note(T0, T0 + DAY, "BTCUSDT", "me", text)
    script = says(reason=reason, values={"context": reading})

    advice = await rig.ask(script, question(notes=(note,)), samples=1)

    assert advice.ruling.reason == reason
    record = public_fields(a_decision(advice=advice), 1, "paper")
    assert record["reason"] == (reason if published else WITHHELD)
