"""decisions.holding, beside the log: `max_holding_hours` for each `rules_hash`, as a JSON object.

A trade keeps the holding time that it was opened with, whatever `rules/` says later. The feed
cannot read the journal, so it learns here how long each live record must wait.
"""

import json
from pathlib import Path

from pydantic import PositiveInt, TypeAdapter, ValidationError

from kestrel.domain.errors import InputError
from kestrel.system.files import write_whole


def holding_file(log: Path) -> Path:
    return log.with_suffix(".holding")


def write_holding(log: Path, hours: dict[str, int]) -> None:
    path, content = holding_file(log), f"{json.dumps(hours, indent=2, sort_keys=True)}\n".encode()
    if hours and not (path.exists() and path.read_bytes() == content):
        write_whole(path, content, 0o644)


def read_holding(log: Path) -> dict[str, int]:
    """Empty for a log that came without the file."""
    path = holding_file(log)
    try:
        return TypeAdapter(dict[str, PositiveInt]).validate_json(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValidationError:
        raise InputError(f"{path} is damaged: restart the daemon, which writes it again") from None
