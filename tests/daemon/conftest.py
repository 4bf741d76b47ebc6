import os
from contextlib import closing

import pytest

from tests.support.systemd import Systemd


@pytest.fixture
def systemd(monkeypatch):
    address = f"@kestrel-test-{os.getpid()}"
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    with closing(Systemd(address)) as systemd:
        yield systemd
