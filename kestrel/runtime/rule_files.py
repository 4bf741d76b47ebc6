"""Reads a folder of rule files into one rule book, or into an InputError."""

from pathlib import Path

import yaml
from pydantic import ValidationError

from kestrel.domain.errors import InputError
from kestrel.rules.book import RuleBook


def load_rule_book(folder: Path) -> RuleBook:
    try:
        return RuleBook.model_validate(
            {
                name: yaml.safe_load((folder / f"{name}.yaml").read_bytes())
                for name in RuleBook.model_fields
            }
        )
    except (OSError, yaml.YAMLError, ValidationError) as error:
        raise InputError(f"{folder}: {error}") from None
