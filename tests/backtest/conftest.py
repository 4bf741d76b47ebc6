from types import SimpleNamespace

import pytest

from tests.loopback.model import LoopbackModel
from tests.support.builders import write_candle_files
from tests.support.replays import PRICED, SMALL, impressionable, replay


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_candle_files(tmp_path_factory.mktemp("candles"), SMALL)


@pytest.fixture(scope="session")
def paid(data, tmp_path_factory):
    """One unbroken replay with a model, for others to be compared with. Leave its folder alone."""
    folder = tmp_path_factory.mktemp("paid")
    with LoopbackModel(impressionable) as model, pytest.MonkeyPatch.context() as environment:
        for name, value in model.env(**PRICED).items():
            environment.setenv(name, value)
        done = replay(data, folder)
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(folder=folder, stderr=done.stderr, requests=model.requests)


@pytest.fixture
def use_model(monkeypatch):
    """Points the settings at a loopback model, as an operator's environment would."""

    def use(model, **settings):
        for name, value in model.env(**PRICED | settings).items():
            monkeypatch.setenv(name, value)

    return use
