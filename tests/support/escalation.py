"""Brings a rig's daemon to an escalation."""

from dataclasses import asdict

from kestrel.reports.status import read_status


def escalate(rig, **options):
    """Starts the daemon, and returns what then waits for approval."""
    setup = rig.sound[0]
    rig.start(**options)
    note = "note", "add", "The bridge was hacked", "--kind", "hack", "--expires", "7d"
    assert rig.kestrel(*note, "--symbol", setup.symbol).returncode == 0
    rig.step_to(setup.time)
    (waiting,) = read_status(rig.home, 0).waiting
    return asdict(waiting)
