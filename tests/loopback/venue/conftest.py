import pytest

from tests.loopback.venue import VENUES, LoopbackVenue, Terms, steady


@pytest.fixture(params=VENUES)
def name(request):
    return request.param


@pytest.fixture
def histories():
    return [steady("BTCUSDT", 100)]


@pytest.fixture
def start():
    return None


@pytest.fixture
async def venue(histories, start):
    terms = Terms(contract_size=1, spread_pct=0, max_market=50)
    async with LoopbackVenue(histories, start=start, terms=terms, ticking=False) as venue:
        yield venue


@pytest.fixture
async def client(venue, name):
    async with venue.client(name) as client:
        await client.load_markets()
        yield client
