import pytest

from tests.support.command import kestrel


@pytest.mark.parametrize(
    ("text", "said"),
    [
        *[(off, "the file is empty") for off in ("off", "OFF ", "0", "no", "false", "")],
        *[(on, "no quorum") for on in ("on", "1", "yes", "true")],
        ("sometimes", "set it to 1, or unset it"),
    ],
)
def test_run_reads_the_stable_variable_as_replay_does(tmp_path, monkeypatch, text, said):
    """With the variable off, the start goes on as far as the settings."""
    (tmp_path / "config").mkdir()
    (tmp_path / "config/kestrel.yaml").touch()
    monkeypatch.setenv("STABLE_PROMPT_TIME", text)

    assert said in kestrel("run", "--home", tmp_path).stderr
