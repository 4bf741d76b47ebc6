"""A home: the folder with config/, rules/, logs/ and state/. It serves one mode and one account."""

import os
from dataclasses import dataclass
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# A wheel carries config/ and rules/ inside the package; a checkout has them beside it.
DEFAULTS = _PACKAGE / "defaults" if (_PACKAGE / "defaults").is_dir() else _PACKAGE.parent


@dataclass(frozen=True, slots=True)
class Home:
    root: Path

    @classmethod
    def find(cls, given: Path | None) -> "Home":
        return cls(Path(given or os.environ.get("KESTREL_HOME") or ".").expanduser())

    @property
    def settings_file(self) -> Path:
        return self._own_or_packaged("config") / "kestrel.yaml"

    @property
    def rules(self) -> Path:
        return self._own_or_packaged("rules")

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def public_log(self) -> Path:
        return self.logs / "decisions.jsonl"

    @property
    def public_key(self) -> Path:
        return self.logs / "decisions.pub"

    @property
    def state(self) -> Path:
        return self.root / "state"

    @property
    def journal(self) -> Path:
        return self.state / "journal.db"

    @property
    def signing_key(self) -> Path:
        return self.state / "signing.key"

    @property
    def artefacts(self) -> Path:
        return self.state / "artefacts"

    @property
    def audits(self) -> Path:
        return self.state / "audits"

    @property
    def halt_file(self) -> Path:
        return self.state / "halt"

    def prepare(self) -> None:
        self.logs.mkdir(parents=True, exist_ok=True)
        self.state.mkdir(mode=0o700, exist_ok=True)

    def _own_or_packaged(self, folder: str) -> Path:
        own = self.root / folder
        return own if own.exists() or own.is_symlink() else DEFAULTS / folder
