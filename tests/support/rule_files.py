"""A copy of the shipped rule files, to be edited as an operator would."""

import shutil

from kestrel.config.home import DEFAULTS


def copy_rules(folder):
    return shutil.copytree(DEFAULTS / "rules", folder, ignore=shutil.ignore_patterns("schemas"))


def edit(path, old, new):
    """Replace the first `old`, and give the line on which it began."""
    text = path.read_text(encoding="utf-8")
    line = text.count("\n", 0, text.index(old)) + 1
    path.write_text(text.replace(old, new, 1), encoding="utf-8")
    return line
