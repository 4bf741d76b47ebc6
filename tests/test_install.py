"""Kestrel as users install it: outside the checkout, into a fresh environment."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


def wheel(folder):
    # Built by way of the source archive, so that both are known to be whole.
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_and_a_new_home_work_in_an_empty_folder(environment, tmp_path, source):
    run(environment / "pip", "uninstall", "--yes", "kestrel")
    run(environment / "pip", "install", "-c", ROOT / "constraints.txt", source(tmp_path / "dist"))
    empty = tmp_path / "empty"
    empty.mkdir()
    there = {"cwd": empty, "env": {"PATH": os.defpath}}

    shown = run(environment / "kestrel", "demo", **there)

    assert "F-072" in shown
    assert "F-229/F-230" in shown
    assert list(empty.iterdir()) == []
    run(environment / "kestrel", "init", **there)
    run(environment / "kestrel", "rules", "check", **there)
    assert (empty / "rules/limits.yaml").read_bytes() == (ROOT / "rules/limits.yaml").read_bytes()
    (empty / "logs/decisions.jsonl").touch()
    run(environment / "kestrel", "log", "export", "site", **there)
    assert "在本浏览器中验证" in (empty / "site/index.zh.html").read_text(encoding="utf-8")
    assets = {path.name for path in ROOT.glob("kestrel/web/feed/static/*")} | {"base.css"}
    assert {path.name for path in empty.glob("site/static/*")} == assets
