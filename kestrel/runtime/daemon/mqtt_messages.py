"""The JSON that crosses MQTT, but for public records, which go as the log has them."""

import json

from pydantic import ValidationError

from kestrel.domain.context import Note, make_note
from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError
from kestrel.domain.fields import Section
from kestrel.domain.times import iso, parse_span

_MAX_NOTE_BYTES = 16_384


class _NoteMessage(Section):
    text: str
    symbol: str | None = None
    source: str = "mqtt"
    kind: str | None = None
    ttl: str = "24h"


def read_note(payload: bytes, now: int) -> Note:
    """Raises InputError. A sender cannot say when a note was received."""
    if len(payload) > _MAX_NOTE_BYTES:
        raise InputError(f"it has {len(payload)} bytes, and {_MAX_NOTE_BYTES} is the most")
    try:
        sent = _NoteMessage.model_validate_json(payload)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{''.join(f'{key}: ' for key in first['loc'])[:60]}{first['msg']}. Send one JSON "
            'object with "text", and as you like "symbol", "source", "kind" and "ttl"'
        ) from None
    expires = now + parse_span(sent.ttl)
    return make_note(now, expires, sent.symbol, sent.source, sent.text, sent.kind)


def setup_message(decision: Decision) -> str:
    """Private: it has prices, and is not delayed."""
    setup = decision.setup
    return json.dumps(
        {
            "id": setup.id,
            "time": iso(setup.time),
            "symbol": setup.symbol,
            "side": setup.side,
            "playbook": setup.playbook,
            "counter_signal": setup.counter_signal,
            "score": setup.score,
            "parts": dict(setup.parts),
            "entry": f"{setup.entry:f}",
            "stop": f"{setup.stop:f}",
            "target": f"{setup.target:f}",
            "outcome": decision.outcome,
            "limit": decision.limit,
        }
    )


def status_message(online: bool, mode: str) -> str:
    """No threshold or streak: a reset would tell of an approval ahead of the feed's delay."""
    return json.dumps({"status": "online" if online else "offline", "mode": mode})
