import pytest

from tests.loopback.model import LoopbackModel
from tests.support.advising import Rig


@pytest.fixture
def model():
    with LoopbackModel() as model:
        yield model


@pytest.fixture
def rig(model, tmp_path):
    return Rig(model, tmp_path)
