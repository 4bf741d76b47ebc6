"""What `kestrel init --preset` changes in the shipped files."""

from pathlib import Path

from kestrel.config.home import DEFAULTS
from kestrel.config.rule_files import load_rule_book
from kestrel.domain.errors import InputError
from kestrel.domain.text import shortened
from kestrel.rules.doubts import trend_vetoes

_PLAYBOOKS, _RUBRIC = Path("rules/playbooks.yaml"), Path("rules/rubric.yaml")
_SETTINGS = Path("config/kestrel.yaml")


def preset_files(name: str) -> dict[Path, str]:
    """The text of each file that differs, by its place in a home."""
    if name != "counter-signal":
        raise InputError(f"there is no preset {shortened(name, 40)!r}: write counter-signal")
    playbooks, rubric, settings = (
        (DEFAULTS / path).read_text(encoding="utf-8") for path in (_PLAYBOOKS, _RUBRIC, _SETTINGS)
    )
    without = ", ".join(trend_vetoes(load_rule_book(DEFAULTS / "rules").rubric.readings))
    return {
        _PLAYBOOKS: playbooks.replace("counter_signal: false", "counter_signal: true "),
        _RUBRIC: (
            f"{rubric}\n# Opposing the trend is the experiment's point. Every other veto holds.\n"
            f"counter_signal:\n  without: [{without}]\n"
        ),
        # So that its feed can run beside the first home's.
        _SETTINGS: settings.replace("port: 8720", "port: 8730"),
    }
