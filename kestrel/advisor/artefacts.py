"""Frozen samples, one file a request. The first write wins and is never changed.

Until a request's samples are all there, each waits as a draft, so that none is paid for twice.
"""

import hashlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from kestrel.domain.errors import KestrelError
from kestrel.domain.ruling import Usage
from kestrel.system.files import write_whole


class ArtefactError(KestrelError):
    """An artefact cannot be read or written."""


@dataclass(frozen=True, slots=True)
class Sample:
    """What the model answered to one call. With an `error`, it is unusable whatever its text."""

    text: str = ""
    error: str = ""
    served_model: str | None = None
    fingerprint: str | None = None
    usage: Usage = Usage(calls=1)


@dataclass(frozen=True)
class Artefact:
    request: Mapping[str, Any]
    samples: tuple[Sample, ...]

    @cached_property
    def key(self) -> str:
        return digest(self.request)

    @property
    def usage(self) -> Usage:
        return sum((sample.usage for sample in self.samples), Usage())

    @property
    def served_models(self) -> list[str]:
        return sorted({sample.served_model for sample in self.samples if sample.served_model})


@dataclass(frozen=True, slots=True)
class _File:
    v: int
    request: Mapping[str, Any]
    samples: tuple[Sample, ...]
    samples_sha256: str


_FILE, _SAMPLE = TypeAdapter(_File), TypeAdapter(Sample)


def digest(value: Any) -> str:
    """Keys are not sorted: the order of a schema's keys is part of what is asked."""
    return hashlib.sha256(json.dumps(value, separators=(",", ":")).encode()).hexdigest()


def samples_digest(samples: Sequence[Sample]) -> str:
    return hashlib.sha256(b"\n".join(map(_SAMPLE.dump_json, samples))).hexdigest()


@dataclass(frozen=True, slots=True)
class Artefacts:
    folder: Path

    def path(self, key: str) -> Path:
        return self.folder / f"{key[:2]}/{key}.json"

    def load(self, key: str) -> Artefact | None:
        path = self.path(key)
        try:
            file = _FILE.validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except OSError as error:
            raise ArtefactError(f"{path} cannot be read: {error.strerror}") from None
        except ValueError:
            file = None
        whole = file and samples_digest(file.samples) == file.samples_sha256
        if file and whole and (artefact := Artefact(file.request, file.samples)).key == key:
            return artefact
        raise ArtefactError(f"{path} was damaged or edited: restore it, or delete it to ask again")

    def check_writable(self) -> None:
        """Raise if answers cannot be stored, so that none is paid for and then thrown away."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self.folder, buffering=0) as file:
                file.write(b"\n")
        except OSError as error:
            raise self._unwritable(error) from None

    def freeze(self, artefact: Artefact) -> Artefact:
        """Returns what is stored under the key, which is another process's if that was first."""
        key, samples = artefact.key, artefact.samples
        content = _FILE.dump_json(_File(1, artefact.request, samples, samples_digest(samples)))
        try:
            self.path(key).parent.mkdir(parents=True, exist_ok=True)
            write_whole(self.path(key), content + b"\n", 0o600, shared=True, overwrite=False)
            for index in range(len(samples)):
                self._draft(key, index).unlink(missing_ok=True)
        except OSError as error:
            raise self._unwritable(error) from None
        return self.load(key) or artefact

    def draft(self, key: str, index: int) -> Sample | None:
        try:
            return _SAMPLE.validate_json(self._draft(key, index).read_bytes())
        except (OSError, ValueError):
            return None

    def keep_draft(self, key: str, index: int, sample: Sample) -> None:
        """A draft only saves money, so one that is lost or torn is simply drawn again."""
        path = self._draft(key, index)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_SAMPLE.dump_json(sample))

    def _unwritable(self, error: OSError) -> ArtefactError:
        return ArtefactError(f"{self.folder} cannot be written: {error.strerror}")

    def _draft(self, key: str, index: int) -> Path:
        return self.folder / "drafts" / f"{key}.{index}"
