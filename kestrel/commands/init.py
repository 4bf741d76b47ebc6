"""Writes a new home. No file is overwritten, and none is ever left half written."""

import filecmp
import os
import re
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from kestrel.config.carry import carried_settings
from kestrel.config.home import DEFAULTS, Home
from kestrel.domain.errors import InputError
from kestrel.domain.text import shortened
from kestrel.journal.database import read_journal
from kestrel.journal.lessons import copy_lessons
from kestrel.system.files import drafted
from kestrel.wiring.journal import write_journal

_SETTINGS = Path("config/kestrel.yaml")
_PLAYBOOKS = Path("rules/playbooks.yaml")
_SIGNALS = Path("rules/signals.yaml")
FREQTRADE_FILE = Path("kestrel_gate.py")
_GATED = """
strategies:
  my_bot:
    gate: observe             # or enforce, which has the bot obey: see docs/reference/gate.md
    stop_pct: 10              # for a question that carries no stop-loss
    target: none
    max_per_hour: 1000
"""


def write_home(home: Home, source: Home | None, preset: str | None = None) -> Iterator[str]:
    """Yields a line for each thing done. Trades, the log and keys stay with `source`."""
    if source:
        _check_source(source, home)
    if home.root.exists() and not home.root.is_dir():
        raise InputError(f"{home.root} is a file: name a folder, which need not exist yet")
    texts = {} if preset is None else _preset_for(home, source, preset)
    carried = carried_settings(source) if source else None
    if source and carried:
        fresh, texts[_SETTINGS] = not os.path.lexists(home.root / _SETTINGS), carried.text
    home.prepare()
    rules = _files(DEFAULTS / "rules") | (_files(source.rules) if source else {})
    for folder, files in (("config", _files(DEFAULTS / "config")), ("rules", rules)):
        for name, original in sorted(files.items()):
            path = home.root / folder / name
            if _copy(original, path, texts.get(Path(folder, name))):
                yield f"wrote   {path}"
            elif source and folder == "rules" and not filecmp.cmp(original, path, shallow=False):
                yield f"kept    {path}, which differs from {original}"
            else:
                yield f"kept    {path}"
    if FREQTRADE_FILE in texts:
        path = home.root / FREQTRADE_FILE
        yield f"{'wrote' if _copy(path, path, texts[FREQTRADE_FILE]) else 'kept':8}{path}"
    if source:
        yield from _carry(source, home)
    if source and carried and not fresh:
        yield f"No settings were carried over, as {home.settings_file} was there already."
    elif source and carried:
        copied = (name for name in carried.files if _copy(source.root / name, home.root / name))
        yield from (f"wrote   {home.root / name}" for name in copied)
        yield f"copied  settings, but for: {', '.join(carried.left_behind or ['mode'])}"


def _preset_for(home: Home, source: Home | None, preset: str) -> dict[Path, str]:
    """The preset's files. A home that would get only some of them is refused."""
    texts = _preset_files(preset, home)
    if source:
        raise InputError("--preset starts from the shipped rules: give it or --from, not both")
    for name, text in texts.items():
        if (path := home.root / name).exists() and path.read_bytes() != text.encode():
            raise InputError(f"{path} exists and is not the preset's: name a new folder")
    return texts


def _check_source(source: Home, home: Home) -> None:
    if source.require().root.resolve() == home.root.resolve():
        raise InputError(f"--from: {source.root} is the new home itself: name another folder")


def _carry(source: Home, home: Home) -> Iterator[str]:
    for what, old, new in (
        ("frozen artefacts", source.artefacts, home.artefacts),
        ("audits", source.audits, home.audits),
    ):
        files = {name: path for name, path in _files(old).items() if path.suffix == ".json"}
        yield f"copied  {what}: {sum(_copy(path, new / name) for name, path in files.items())}"
    lessons = 0
    if source.journal.exists():
        with read_journal(source.journal) as theirs, write_journal(home) as ours:
            lessons = copy_lessons(theirs, ours)
    yield f"copied  lessons: {lessons}"


def _files(folder: Path) -> dict[Path, Path]:
    """A folder's files by relative name, without the hidden ones of an editor or git."""
    found = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return {n: path for n, path in found.items() if not any(p.startswith(".") for p in n.parts)}


def _copy(original: Path, path: Path, text: str | None = None) -> bool:
    """Copy a file, or write `text` in its place. Returns False if `path` exists."""
    if os.path.lexists(path):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    with drafted(path) as draft:
        draft.write_bytes(original.read_bytes() if text is None else text.encode())
    return True


def _preset_files(name: str, home: Home) -> dict[Path, str]:
    """The text of each file that differs, by its place in a home."""
    playbooks, signals, settings = (
        (DEFAULTS / path).read_text(encoding="utf-8") for path in (_PLAYBOOKS, _SIGNALS, _SETTINGS)
    )
    if name == "freqtrade":
        gate = (resources.files("kestrel.signals") / FREQTRADE_FILE.name).read_text("utf-8")
        rules = str(home.root.resolve() / _SIGNALS)
        return {
            _SIGNALS: signals.partition("# To accept")[0] + _GATED,
            _SETTINGS: re.sub(r"# (webhook:.*\n)# ", r"\1", settings),
            FREQTRADE_FILE: gate.replace('RULES = ""', f"RULES = {rules!r}"),
        }
    if name != "counter-signal":
        shown = shortened(name, 40)
        raise InputError(f"there is no preset {shown!r}: write counter-signal or freqtrade")
    return {
        _PLAYBOOKS: playbooks.replace("counter_signal: false", "counter_signal: true "),
        # So that its feed and console can run beside the first home's.
        _SETTINGS: settings.replace("port: 8720", "port: 8730").replace("port: 8750", "port: 8760"),
    }
