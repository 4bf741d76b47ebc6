import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from kestrel.config.home import DEFAULTS
from tests.docs.schemas import schemas

FILES = sorted([*DEFAULTS.glob("rules/*.yaml"), DEFAULTS / "config/kestrel.yaml"])


def errors(name, values):
    path = next(path for path in FILES if path.stem == name)
    comment, _, link = path.read_text(encoding="utf-8").split("\n")[0].partition("=")
    assert comment == "# yaml-language-server: $schema"
    schema = json.loads((path.parent / link).read_bytes())
    Draft202012Validator.check_schema(schema)
    return [error.message for error in Draft202012Validator(schema).iter_errors(values)]


def test_the_schemas_are_level_with_the_models():
    stale = [
        path for path, text in schemas().items() if (DEFAULTS / path).read_bytes() != text.encode()
    ]
    assert not stale, "write them again with: python -m tests.docs.schemas"


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_shipped_file_names_a_schema_that_accepts_it(path):
    assert errors(path.stem, yaml.safe_load(path.read_bytes())) == []


@pytest.mark.parametrize(
    ("change", "sound"),
    [
        ({"stop_tighten_pct": "15%", "position_scale": "60%"}, True),
        ({"position_scale": 1.5}, False),
        ({"stop_tighten_pct": -1}, False),
        ({"stop_tighten_pct": "much"}, False),
        ({"loses": 3}, False),
    ],
)
def test_an_editor_is_shown_the_bounds_and_the_keys(change, sound):
    values = yaml.safe_load((DEFAULTS / "rules/risk_lexicon.yaml").read_bytes())
    values["losing_streak"] |= change
    assert (errors("risk_lexicon", values) == []) is sound


def test_the_settings_schema_takes_empty_blocks_but_no_secret():
    assert errors("kestrel", None) == errors("kestrel", {"exchange": None}) == []
    assert errors("kestrel", {"exchange": {"secret": "x"}})
