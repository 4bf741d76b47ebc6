"""An audit's result, stored under a hash of the model, prompt and rubric that it was run on."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import TypeAdapter

from kestrel.advisor.artefacts import digest
from kestrel.advisor.brief import BLANK_BRIEF, Brief
from kestrel.advisor.extraction import reading_prompt
from kestrel.advisor.prompt import write_prompt
from kestrel.advisor.settings import AdvisorSettings, ReaderSettings
from kestrel.domain.ruling import Usage
from kestrel.domain.times import DAY
from kestrel.rules.book import RuleBook
from kestrel.system.files import drafted

FULL_SAMPLES = 50


class Grade(StrEnum):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    NOT_APPLICABLE = "n/a"


@dataclass(frozen=True, slots=True)
class Gate:
    name: str
    grade: Grade
    summary: str
    faults: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Audit:
    subject: str
    model: str
    time: int
    samples: int
    gates: tuple[Gate, ...]
    served_models: tuple[str, ...] = ()
    usage: Usage = Usage()

    @property
    def failed(self) -> list[str]:
        return [gate.name for gate in self.gates if gate.grade is Grade.FAIL]

    @property
    def trial(self) -> bool:
        """Too few samples to tell 0.95 from less, so it cannot open live mode."""
        return self.samples < FULL_SAMPLES


_FORMAT = TypeAdapter(Audit)


def subject(settings: AdvisorSettings, reader: ReaderSettings | None, book: RuleBook) -> str:
    """A hash of all that could change a ruling, and of no other rule or setting."""
    readings = json.loads(book.canonical)["rubric"]
    variants = readings.get("counter_signal", {}), *readings.get("playbooks", {}).values()
    for part in (readings, *variants):
        for reading in part.get("readings", {}).values():
            for value in reading["values"]:
                del value["says"]
    if reader:
        asking = asdict(reading_prompt(""))
        readings = [readings, reader.sampling, reader.samples, reader.quorum, asking]
    if settings.provider == "rubric":
        return digest(readings)
    asked = {name: r for name, r in book.rubric.readings.items() if r.by == "model"}
    prompt = write_prompt(settings, Brief(BLANK_BRIEF.lines, asked, letters=("A",), lessons=("",)))
    quorum = settings.samples, settings.quorum, settings.reading_quorum
    return digest([settings.sampling, quorum, asdict(prompt), readings])


def begin_audit(folder: Path, wanted: str, now: int) -> int:
    """The as-of time of its samples: that of one broken off today, whose samples then serve."""
    folder.mkdir(parents=True, exist_ok=True)
    marker = folder / f"{wanted}.begun"
    with suppress(OSError, ValueError):
        if 0 <= now - (begun := int(marker.read_bytes())) < DAY:
            return begun
    marker.write_bytes(b"%d" % now)
    return now


def save_audit(folder: Path, audit: Audit) -> Audit:
    """A trial has a file of its own, and so never undoes a full audit."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{audit.subject}{'.trial' * audit.trial}.json"
    with drafted(path, shared=True) as draft:
        draft.write_bytes(_FORMAT.dump_json(audit, indent=2) + b"\n")
        (folder / f"{audit.subject}.begun").unlink(missing_ok=True)
    return audit


def load_audit(folder: Path, wanted: str) -> Audit | None:
    """The last full audit of that subject. One that cannot be read counts as none."""
    try:
        audit = _FORMAT.validate_json((folder / f"{wanted}.json").read_bytes())
    except (OSError, ValueError):
        return None
    return audit if audit.subject == wanted and audit.gates and not audit.trial else None
