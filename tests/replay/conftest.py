import pytest

from tests.support.builders import write_candle_files
from tests.support.replays import SMALL


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_candle_files(tmp_path_factory.mktemp("candles"), SMALL)


@pytest.fixture
def use_model(monkeypatch):
    """Points the settings at a loopback model, as an operator's environment would."""

    def use(model, **settings):
        for name, value in model.env(**{"retries": 0, "samples": 2} | settings).items():
            monkeypatch.setenv(name, value)

    return use
