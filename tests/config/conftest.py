import pytest

from tests.support.remembered import forgotten


@pytest.fixture(autouse=True)
def every_file_is_parsed():
    with forgotten():
        yield
