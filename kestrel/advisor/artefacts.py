"""Frozen samples, one file a request. The first write wins and is never changed."""

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from kestrel.advisor.provider import Sample


@dataclass(frozen=True, slots=True)
class Artefact:
    request: Mapping[str, Any]
    samples: Sequence[Sample]
    v: int = 1


_FORMAT = TypeAdapter(Artefact)


def artefact_key(request: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(request, separators=(",", ":")).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Artefacts:
    folder: Path

    def load(self, key: str) -> Artefact | None:
        try:
            return _FORMAT.validate_json(self._path(key).read_bytes())
        except FileNotFoundError:
            return None

    def freeze(self, key: str, artefact: Artefact) -> Artefact:
        """Returns what is stored under the key, which is another's if they were first."""
        path = self._path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial") as file:
            file.write(_FORMAT.dump_json(artefact))
            file.flush()
            os.fsync(file.fileno())
            with suppress(FileExistsError):
                os.link(file.name, path)
        return _FORMAT.validate_json(path.read_bytes())

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.json"
