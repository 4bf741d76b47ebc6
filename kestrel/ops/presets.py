"""What `kestrel init --preset` changes in the shipped files."""

from pathlib import Path

from kestrel.config.home import DEFAULTS
from kestrel.domain.errors import InputError
from kestrel.domain.text import shortened

_PLAYBOOKS, _SETTINGS = Path("rules/playbooks.yaml"), Path("config/kestrel.yaml")


def preset_files(name: str) -> dict[Path, str]:
    """The text of each file that differs, by its place in a home."""
    if name != "counter-signal":
        raise InputError(f"there is no preset {shortened(name, 40)!r}: write counter-signal")
    playbooks, settings = (
        (DEFAULTS / path).read_text(encoding="utf-8") for path in (_PLAYBOOKS, _SETTINGS)
    )
    return {
        _PLAYBOOKS: playbooks.replace("counter_signal: false", "counter_signal: true "),
        # So that its feed and console can run beside the first home's.
        _SETTINGS: settings.replace("port: 8720", "port: 8730").replace("port: 8750", "port: 8760"),
    }
