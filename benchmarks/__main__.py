"""python -m benchmarks [NAME ...]: runs those named, or all, each in a process of its own."""

import argparse
import pkgutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def main():
    known = [m.name for m in pkgutil.iter_modules([str(HERE)]) if not m.name.startswith("_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or known
    if unknown := sorted(set(names) - set(known)):
        parser.error(f"there is no benchmark {unknown[0]}: choose from {', '.join(known)}")
    missed = []
    for name in names:
        print(f"\n== {name}", flush=True)
        if subprocess.call([sys.executable, "-m", f"benchmarks.{name}"], cwd=HERE.parent):
            missed.append(name)
    print(f"\nMissed or failed: {', '.join(missed)}" if missed else "\nEvery target was met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
