import re
from pathlib import Path

import pytest
import yaml
from pydantic import ValidationError

from kestrel.advisor.llm.formats import write_request
from kestrel.advisor.prompt import Prompt
from kestrel.advisor.settings import AdvisorSettings
from kestrel.config.settings import Settings

MODEL = {"provider": "openai", "base_url": "http://127.0.0.1:1/v1", "model": "m"}


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"model": None}, "needs a `model`"),
        ({"base_url": "localhost:11434"}, "whole address"),
        ({"base_url": "http://127.0.0.1:port"}, "whole address"),
        ({"base_url": "http://me:SECRET@127.0.0.1/v1"}, "belongs in `api_key`"),
        ({"base_url": "http://127.0.0.1/v1?key=SECRET"}, "belongs in `api_key`"),
        ({"api_key": "SECRET\nmore"}, "line break"),
        ({"extra_body": {"n": 5}}, "Kestrel's to set"),
        ({"extra_body": {"seed": 5}}, "copy of the first"),
        ({"provider": "anthropic", "temperature": 1}, "takes no `temperature`"),
        ({"input_price": 1}, "or neither"),
        ({"budget": {"cost": 1}}, "needs `input_price`"),
        ({"evidence_enum": True, "output": "text"}, "through the schema"),
        ({"audit_waiver": "false"}, "not a switch"),
        ({"quorum": 0.5}, "greater than 0.5"),
    ],
)
def test_a_mistake_is_named_without_quoting_a_secret(changes, told):
    with pytest.raises(ValidationError) as raised:
        AdvisorSettings(**MODEL | changes)
    assert told in str(raised.value)
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("provider", "given", "path"),
    [
        ("openai", "/v1/", "/v1/chat/completions"),
        ("openai", "/v1/chat/completions", "/v1/chat/completions"),
        ("anthropic", "", "/v1/messages"),
        ("anthropic", "/v1/messages", "/v1/messages"),
    ],
)
def test_an_address_is_taken_as_providers_print_it(provider, given, path):
    settings = AdvisorSettings(provider=provider, base_url=f"http://127.0.0.1:1{given}", model="m")
    assert write_request(settings, Prompt("", "", {}), ()).url == f"http://127.0.0.1:1{path}"


def test_every_setting_shown_in_the_manual_is_valid():
    manual = (Path(__file__).parents[2] / "docs/guide/model.md").read_text(encoding="utf-8")
    blocks = [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)]
    assert [Settings(**block).advisor.provider for block in blocks] == [
        "deepseek",
        "openai",
        "rubric",
        "rubric",
    ]


def test_a_quorum_may_be_written_as_a_percentage():
    settings = AdvisorSettings(quorum="90%", reading_quorum="70%")
    assert (settings.quorum, settings.reading_quorum) == (0.9, 0.7)
