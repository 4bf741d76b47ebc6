"""Writes a new home. No file is overwritten, and none is ever left half written."""

import filecmp
import os
import re
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from kestrel.config.carry import carried_settings, named_files
from kestrel.config.home import DEFAULTS, Home
from kestrel.domain.errors import InputError
from kestrel.domain.text import counted, shortened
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


def write_home(
    home: Home, source: Home | None, preset: str | None = None, mode: str | None = None
) -> Iterator[str]:
    """Yields a line for each thing done. Trades, the log and keys stay with `source`."""
    if source and source.require().root.resolve() == home.root.resolve():
        raise InputError(f"--from: {source.root} is the new home itself: name another folder")
    if home.root.exists() and not home.root.is_dir():
        raise InputError(f"{home.root} is a file: name a folder, which need not exist yet")
    if source and preset is not None:
        raise InputError("--preset starts from the shipped rules: give it or --from, not both")
    fresh = not os.path.lexists(home.root / _SETTINGS)
    if mode and not fresh:
        raise InputError(f"{home.settings_file} exists: name a new folder for a {mode} home")
    files = _shipped() | ({} if preset is None else _preset_for(home, preset))
    if source:
        carried = carried_settings(source, mode or "paper")
        # The schemas are this release's, whichever made the source.
        theirs = {n: p for n, p in _files(source.rules).items() if n.parts[0] != "schemas"}
        files |= {"rules" / name: path.read_bytes() for name, path in theirs.items()}
        files |= {name: (source.root / name).read_bytes() for name in named_files(source) if fresh}
        files[_SETTINGS] = carried.text.encode()
    elif mode:
        files[_SETTINGS] = files[_SETTINGS].replace(b"\nmode: paper", f"\nmode: {mode}".encode())
    home.prepare()
    written = [name for name in sorted(files) if _write(home.root / name, files[name])]
    if len(written) == len(files):
        yield f"wrote   {home.settings_file}, and the rule files in {home.rules}"
    else:
        yield from (f"wrote   {home.root / name}" for name in written)
        yield f"kept    {counted(len(files) - len(written), 'file')} that {home.root} had already"
    if not source:
        return
    for name, path in theirs.items():
        if not filecmp.cmp(path, home.rules / name, shallow=False):
            yield f"kept    {home.rules / name}, which differs from {path}"
    yield f"copied  {', '.join(_carry(source, home))}"
    if not fresh:
        yield f"No settings were carried over, as {home.settings_file} was there already."
        return
    yield f"copied  settings, but for: {', '.join(('mode', *carried.left_behind))}"
    if port := carried.webhook_port:
        yield f"Signals come to port {port}: stop the daemon in {source.root}, to have them here."


def _shipped() -> dict[Path, bytes]:
    return {
        folder / name: path.read_bytes()
        for folder in ("config", "rules")
        for name, path in _files(DEFAULTS / folder).items()
    }


def _preset_for(home: Home, preset: str) -> dict[Path, bytes]:
    """The preset's files. A home that would get only some of them is refused."""
    files = {name: text.encode() for name, text in _preset_files(preset, home).items()}
    for name, content in files.items():
        if (path := home.root / name).exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists and is not the preset's: name a new folder")
    return files


def _carry(source: Home, home: Home) -> Iterator[str]:
    for what, old, new in (
        ("frozen answer", source.artefacts, home.artefacts),
        ("audit", source.audits, home.audits),
    ):
        files = {name: path for name, path in _files(old).items() if path.suffix == ".json"}
        yield counted(sum(_write(new / n, path.read_bytes()) for n, path in files.items()), what)
    lessons = 0
    if source.journal.exists():
        with read_journal(source.journal) as theirs, write_journal(home) as ours:
            lessons = copy_lessons(theirs, ours)
    yield counted(lessons, "lesson")


def _files(folder: Path) -> dict[Path, Path]:
    """A folder's files by relative name, without the hidden ones of an editor or git."""
    found = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return {n: path for n, path in found.items() if not any(p.startswith(".") for p in n.parts)}


def _write(path: Path, content: bytes) -> bool:
    """Returns False, and writes nothing, if `path` exists."""
    if os.path.lexists(path):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    with drafted(path) as draft:
        draft.write_bytes(content)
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
