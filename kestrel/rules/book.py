"""The rule book: every file of rules/ as one frozen value, named by its hash."""

import hashlib
from functools import cached_property

from kestrel.domain.fields import Section
from kestrel.rules.flinch import Lexicon
from kestrel.rules.limits import Limits
from kestrel.rules.rubric import Rubric
from kestrel.rules.threshold import Threshold
from kestrel.scanner.playbooks import Playbooks


class RuleBook(Section):
    """Each field is the file of that name."""

    risk_lexicon: Lexicon
    threshold: Threshold
    limits: Limits
    playbooks: Playbooks
    rubric: Rubric

    @cached_property
    def hash(self) -> str:
        """Of the values, so comments, spelling of numbers and encoding make no difference."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()
