"""A runner that lost a test or a failure would pass any suite."""

import subprocess
import sys
from pathlib import Path

TESTS = """
import os, pytest, warnings

@pytest.mark.parametrize("number", range(20))
def test_passes(number, tmp_path):
    print("not shown")

def test_warns():
    warnings.warn("a warning")

def test_fails():
    print("its own output")
    assert 1 == 2
"""


def run(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.workers", "--workers=3", "-q"]
    env = {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=120)


def test_each_test_runs_once_and_a_failure_is_shown_with_its_output(tmp_path):
    done = run(tmp_path, test_one=TESTS, test_two=TESTS)

    assert (done.returncode, "2 failed, 42 passed, 2 warnings" in done.stdout) == (1, True)
    assert done.stdout.count("\nits own output\n") == 2
    assert "\nnot shown" not in done.stdout


def test_a_worker_that_dies_fails_the_run(tmp_path):
    done = run(tmp_path, test_one="import os\ndef test_dies(): os._exit(0)")

    assert done.returncode == 1
    assert "a worker died in test_one.py::test_dies" in done.stdout
