from decimal import Decimal
from typing import Any, Literal

import pytest
from pydantic import SecretStr, field_validator

from kestrel.config.environment import overrides
from kestrel.config.home import Home
from kestrel.config.reader.draft import Draft
from kestrel.config.reader.tree import parse
from kestrel.config.settings import Settings, load_publishing_settings, load_settings, secret_values
from kestrel.domain.errors import InputError
from kestrel.domain.fields import Section

SECRET = "hunter2-Zq9"


@pytest.fixture
def load(tmp_path):
    def load(text="# nothing yet\n", credentials=None, loader=load_settings, **environment):
        (tmp_path / "config").mkdir(exist_ok=True)
        content = text.encode() if isinstance(text, str) else text
        (tmp_path / "config/kestrel.yaml").write_bytes(content)
        if credentials:
            environment["CREDENTIALS_DIRECTORY"] = str(tmp_path)
            for name, value in credentials.items():
                (tmp_path / name).write_bytes(value.encode())
        return loader(Home(tmp_path), environment)

    return load


@pytest.fixture
def refused(load, tmp_path):
    def refused(*arguments, **options):
        with pytest.raises(InputError) as error:
            load(*arguments, **options)
        assert SECRET not in str(error.value) + repr(error.value)
        return str(error.value).replace(f"{tmp_path}/", "").replace("config/", "").split("\n")

    return refused


@pytest.mark.parametrize("text", ["# only a comment\n", "{}", "exchange:\n  # id: okx\n"])
def test_a_file_that_sets_nothing_gives_the_defaults(load, text):
    assert load(text) == Settings()


def test_a_blank_or_missing_file_is_refused(refused, tmp_path):
    assert refused("\n")[0].startswith("kestrel.yaml:1: the file is empty")
    (tmp_path / "config/kestrel.yaml").rename(tmp_path / "config/kestrel.yml")
    with pytest.raises(InputError, match=r"rename kestrel\.yml"):
        load_settings(Home(tmp_path))


def test_the_file_is_read_as_people_write_it(load):
    text = (
        "mode: Testnet\r\npaper: {fee_pct: 0.04%, lot: 1e-3}\r\nuniverse:\r\n"
        "  symbols: [ON, NULL, btcusdt, ETH/USDT, SOL/USDT:USDT, XRP-USDT-SWAP, 1000pepe, 42]\r\n"
    )
    settings = load(text.encode("utf-16"))
    assert settings.mode == "testnet"
    assert (settings.paper.fee_pct, settings.paper.lot) == (Decimal("0.04"), Decimal("0.001"))
    coins = ["ON", "NULL", "BTC", "ETH", "SOL", "XRP", "1000PEPE", "42"]
    assert settings.universe.symbols == tuple(f"{coin}USDT" for coin in coins)


def test_mistakes_in_the_file_and_the_environment_are_told_together(refused):
    text = "mode: lvie\npaper:\n  balance: 10,000\n  fee: 1\nuniverse:\n  symbols:\n  - BTC/EUR\n"
    told = refused(text, KESTREL_FEED__PORT="70000", KESTREL_ADVISOR__MODLE="m")
    assert [line.split(": ")[0] for line in told] == [
        *(f"kestrel.yaml:{line}" for line in (1, 3, 4, 7)),
        "KESTREL_ADVISOR__MODLE",
        "KESTREL_FEED__PORT",
    ]
    assert "did you mean 'live'?" in told[0]
    assert "did you mean KESTREL_ADVISOR__MODEL?" in told[4]
    assert "70000 is too high" in told[5]


def test_the_environment_overrides_one_key_and_leaves_the_rest_of_its_block(load):
    text = "paper: {balance: 500, fee_pct: 0.02}\nadvisor: {label: mine}\n"
    settings = load(text, KESTREL_PAPER__BALANCE="700", kestrel_advisor__label="")
    assert (settings.paper.balance, settings.paper.fee_pct) == (700, Decimal("0.02"))
    assert settings.advisor.label is None


@pytest.mark.parametrize("text", ["btc, ON,", '["BTCUSDT", "ON"]', "BTC\nON\n"])
def test_a_list_in_the_environment_replaces_the_files(load, text):
    settings = load("universe: {symbols: [A, B, C]}", KESTREL_UNIVERSE__SYMBOLS=text)
    assert settings.universe.symbols == ("BTCUSDT", "ONUSDT")


@pytest.mark.parametrize(
    "name", ["KESTREL_MOD", "KESTREL_ADVISOR_MODEL", "KESTREL_THRESHOLD__BASE", "KESTREL_MODE__X"]
)
def test_a_misspelt_variable_is_not_ignored(refused, name):
    assert refused(**{name: SECRET})[0].startswith(f"{name}: there is no such setting")


def test_an_empty_variable_does_not_mean_the_default(refused):
    assert refused(KESTREL_MODE="") == ["KESTREL_MODE: mode: this is empty: give it a value"]


def test_variables_that_are_not_meant_as_settings_are_left_alone(load):
    assert load(KESTREL_HOME="/srv/kestrel", KESTREL_SERVICE_HOST="x") == Settings()


@pytest.mark.parametrize(
    "text",
    [
        f"exchange:\n  secret: {SECRET}\n",
        f"exchange:\n  secert: {SECRET}\n",
        f"exchange:\n  secret: [{SECRET}]\n",
    ],
)
def test_a_secret_in_the_file_is_refused_even_where_the_environment_has_it(refused, text):
    told = refused(text, KESTREL_EXCHANGE__SECRET="other")[0]
    assert told.startswith("kestrel.yaml:2: exchange.secret: a secret must not be kept")
    assert "KESTREL_EXCHANGE__SECRET" in told


@pytest.mark.parametrize(
    "slip",
    [
        *("secret:{}", "secret: '{}", "secret: *{}", "secret: !{}", "\tsecret: {}", "id: {}"),
        *("{{secret:{}}}", "{{secret={}}}", "secret: {}: x", "poll_seconds: {}", "secret {}"),
    ],
)
def test_no_slip_around_a_secret_gets_it_quoted(refused, slip):
    assert refused(f"exchange:\n  {slip.format(SECRET)}\n")[0].startswith("kestrel.yaml:")


def test_secrets_come_from_the_environment_then_a_named_credential_then_the_bundle(load):
    bundle = (
        "# keys\r\nKESTREL_EXCHANGE__API_KEY=bundled\r\nKESTREL_EXCHANGE__SECRET=bundled\r\n\r\n"
        'export KESTREL_EXCHANGE__PASSWORD="a=b #c"\r\n'
    )
    credentials = {
        "secrets": bundle,
        "KESTREL_EXCHANGE__API_KEY": "named\n",
        "KESTREL_EXCHANGE__SECRET": " named,too\r\n",
        "KESTREL_advisor.api_key": "null\n",
    }
    environment = {
        "KESTREL_EXCHANGE__API_KEY": "from-environment\n",
        "KESTREL_EXCHANGE__SECRET": "",
    }
    settings = load(credentials=credentials, **environment)

    assert secret_values(settings) == ("from-environment", " named,too", "a=b #c", "null")
    assert settings.exchange.api_key.get_secret_value() == "from-environment"
    assert "from-environment" not in repr(settings)


def test_mistakes_in_credentials_are_placed_but_not_quoted(refused):
    bundle = f"{SECRET}\nKESTREL_EXCHANGE__SECRT={SECRET}\n" + "KESTREL_MODE=paper\n" * 2
    told = refused(credentials={"secrets": bundle, "KESTREL_EXCHANGE__KEY": SECRET})
    places = ["KESTREL_EXCHANGE__KEY", "secrets:1", "secrets:2", "secrets:4"]
    assert [line.split(": ")[0] for line in told] == places


def test_a_credentials_folder_that_is_not_there_is_a_mistake(refused, tmp_path):
    (told,) = refused(CREDENTIALS_DIRECTORY=str(tmp_path / "gone"))
    assert told.startswith("CREDENTIALS_DIRECTORY: the folder cannot be read")


def test_the_feed_reads_its_own_block_alone(load, refused):
    text, options = "advisor: {samples: 0}\nfeed: {port: 1}\n", {"loader": load_publishing_settings}
    feed = load(text, {"secrets": "junk"}, KESTREL_FEED__HOST="::1", KESTREL_MODE="x", **options)
    assert (feed.host, feed.port) == ("::1", 1)
    assert "did you mean 'feed'?" in refused("fed: {delay: 48h}", **options)[0]


class Hooks(Section):
    urls: tuple[SecretStr, ...] = ()
    headers: dict[str, SecretStr] | None = None
    body: dict[str, Any] | None = None
    qos: Literal[0, 1] = 0

    @field_validator("urls")
    @classmethod
    def _careless(cls, urls):
        for url in map(SecretStr.get_secret_value, urls):
            if "://" not in url:
                raise ValueError(f"{url} is no URL")
        return urls


def hooks(text, **environment):
    draft = Draft()
    draft.add(parse(text, "file", draft.mistakes), Hooks)
    for override in overrides(Hooks, environment, draft.mistakes):
        draft.add(override, Hooks, secrets=True)
    return draft.finish(Hooks)


def test_any_block_gets_the_same_care_for_its_secrets():
    read = hooks("{}", KESTREL_URLS="mail://a?to=b,c, chat://d", KESTREL_HEADERS__TOKEN="t")
    assert secret_values(read) == ("mail://a?to=b,c", "chat://d", "t")
    with pytest.raises(InputError, match="a secret must not be kept"):
        hooks("headers: {token: t}")
    with pytest.raises(InputError, match=r"^KESTREL_URLS: urls: \*\*\* is no URL$"):
        hooks("{}", KESTREL_URLS=SECRET)


def test_a_free_form_block_gets_the_types_of_json():
    read = hooks("{qos: 1, body: {a: [1, 0.5, '2', on, null], b: {c: false}}}", KESTREL_BODY__D="3")
    assert (read.qos, read.body) == (1, {"a": [1, 0.5, "2", "on", None], "b": {"c": False}, "d": 3})
