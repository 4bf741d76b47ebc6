import os

import pytest

from kestrel.commands import files as command_files
from kestrel.commands.files import TOO_LATE, ask_daemon, take
from kestrel.config.home import Home
from kestrel.domain.command import Command, CommandKind
from kestrel.domain.errors import KestrelError

FLATTEN = Command(CommandKind.FLATTEN, "a test")


async def test_what_its_sender_has_given_up_is_late_whatever_the_clock_says(tmp_path, monkeypatch):
    (home := Home(tmp_path)).prepare()
    with monkeypatch.context() as patch:
        patch.setattr(command_files, "TAKEN_WITHIN", -1)
        assert await ask_daemon(home, FLATTEN) == TOO_LATE
    assert [(taken.request.asked, taken.late) for taken in take(home)] == [(FLATTEN, True)]
    assert list(take(home)) == []


def test_a_damaged_file_and_an_old_answer_are_dropped(tmp_path):
    (home := Home(tmp_path)).prepare()
    for name in ("1.waiting", "2.answer", "3.answer"):
        (home.state / f"command-{name}").write_text("{")
    os.utime(home.state / "command-2.answer", (0, 0))
    assert list(take(home)) == []
    assert [path.name for path in home.state.glob("command-*")] == ["command-3.answer"]


async def test_a_folder_that_cannot_be_written_to_is_named(tmp_path):
    with pytest.raises(KestrelError, match=r"state cannot be written to .* nothing was done"):
        await ask_daemon(Home(tmp_path), FLATTEN)
