import pytest

from kestrel.execution.kill_switch import HaltSwitch


def test_a_halt_keeps_every_earlier_reason_until_it_is_lifted(tmp_path):
    path = tmp_path / "state" / "halt"
    assert HaltSwitch(path).reason() is None
    for reason in ("drawdown of 10.2%", "news\x1b[2J", "drawdown of 10.2%", "news\x1b[2J"):
        HaltSwitch(path).halt(reason)
    assert HaltSwitch(path).reason() == "drawdown of 10.2%; news\\x1b[2J"
    HaltSwitch(path).resume()
    assert HaltSwitch(path).reason() is None


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.touch(),
        lambda path: path.write_bytes(b"\xff\xfe"),
        lambda path: path.mkdir(),
        lambda path: path.symlink_to("nowhere/at-all"),
    ],
)
def test_anything_in_the_files_place_is_a_halt(tmp_path, make):
    make(tmp_path / "halt")
    switch = HaltSwitch(tmp_path / "halt")
    assert switch.reason()
    switch.halt("again")
    assert switch.reason()


def test_a_halt_that_the_disk_does_not_take_holds_and_is_written_later(tmp_path):
    (tmp_path / "state").touch()
    switch = HaltSwitch(path := tmp_path / "state" / "halt", own=True)
    switch.halt("no stop could be placed")
    (tmp_path / "state").unlink()
    assert (HaltSwitch(path).reason(), bool(switch.fault())) == (None, True)
    assert switch.reason() == HaltSwitch(path).reason() == "no stop could be placed"
