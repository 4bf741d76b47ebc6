import pytest

from tests.support.command import kestrel


@pytest.mark.parametrize(
    ("command", "flag"), [((), "--version"), (("doctor",), "--yes"), (("log", "verify"), "--each")]
)
def test_a_flag_is_not_shown_as_taking_a_value(command, flag):
    shown = kestrel(*command, "--help").stdout
    assert (flag in shown, "<bool>" in shown) == (True, False)
