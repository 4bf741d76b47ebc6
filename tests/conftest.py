import gc
import os
import socket
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import remembered
from tests.support.command import forget_operators_settings
from tests.support.mosquitto import Mosquitto
from tests.support.systemd import Systemd

SHARED = Path(__file__).resolve().parents[2] / "shared"

# A worker holds every test and library, so each search for cyclic garbage is a long one. A full
# search stalls it for seconds, in which a signed request's timestamp expires, so there is none.
gc.set_threshold(100_000, 10, 1_000_000)


def pytest_xdist_auto_num_workers():
    """Three more than there are cores, as many tests wait for a process or a socket."""
    return (os.cpu_count() or 1) + 3


def pytest_collection_modifyitems(items):
    """Those in a browser are the longest, and would leave the other workers idle at the end."""
    items.sort(key=lambda item: "page" not in item.fixturenames)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """Other people's data, which is read in place and is no part of this repository."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the market data in a `shared` folder beside the checkout")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def no_operator_environment():
    forget_operators_settings()


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    """A test that loses its settings must not fall back on a real exchange's address."""
    resolve = socket.getaddrinfo

    def on_loopback(host, *arguments, **options):
        name = host.decode() if isinstance(host, bytes) else host
        if name and name not in ("localhost", "::1") and not name.startswith("127."):
            raise socket.gaierror(socket.EAI_NONAME, f"tests do not look up {name}")
        return resolve(host, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", on_loopback)
        yield


@pytest.fixture(scope="session", autouse=True)
def nothing_done_twice():
    remembered.install()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI may skip nothing: {report.longrepr}"
    return report


@pytest.fixture
def systemd(monkeypatch):
    address = f"@kestrel-test-{os.getpid()}"
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    with closing(Systemd(address)) as systemd:
        yield systemd


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path / "broker") as broker:
        yield broker
