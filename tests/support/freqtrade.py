"""Real freqtrade, in an environment of its own, as its pins are not Kestrel's."""

import os
import subprocess
import sys
from pathlib import Path

FREQTRADE = "2026.9"
# Read before the tests get a cache of their own.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def freqtrade_venv():
    venv = CACHE / f"kestrel-freqtrade-{FREQTRADE}"
    if not (venv / "installed").exists():
        print(f"Installing freqtrade {FREQTRADE} into {venv}, once")
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        pip = venv / "bin/python", "-m", "pip", "install", "--quiet"
        subprocess.run(["nice", *pip, f"freqtrade=={FREQTRADE}"], check=True)
        (venv / "installed").touch()
    return venv
