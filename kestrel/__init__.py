"""Kestrel: a scanner proposes, a language model advises, deterministic rules decide.

The names in `__all__` are the supported Python interface. Everything else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kestrel.backtest.replay import replay
    from kestrel.config.rule_files import load_rule_book
    from kestrel.domain.decision import Verdict
    from kestrel.domain.errors import InputError, KestrelError
    from kestrel.domain.ruling import Action, Outcome, Ruling
    from kestrel.domain.setup import Side
    from kestrel.publiclog.verify import Verification, verify_log
    from kestrel.rules.book import RuleBook
    from kestrel.rules.judge import judge
    from kestrel.signals.send import send_signal

__all__ = [
    "Action",
    "InputError",
    "KestrelError",
    "Outcome",
    "RuleBook",
    "Ruling",
    "Side",
    "Verdict",
    "Verification",
    "judge",
    "load_rule_book",
    "replay",
    "send_signal",
    "verify_log",
]

# Each loads at its first use, or every command would pay for all of them.
_MODULES = {
    "domain.decision": ("Verdict",),
    "domain.errors": ("InputError", "KestrelError"),
    "domain.ruling": ("Action", "Outcome", "Ruling"),
    "domain.setup": ("Side",),
    "publiclog.verify": ("Verification", "verify_log"),
    "rules.book": ("RuleBook",),
    "rules.judge": ("judge",),
    "signals.send": ("send_signal",),
    "backtest.replay": ("replay",),
    "config.rule_files": ("load_rule_book",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"kestrel.{module}"), name)
    raise AttributeError(f"module 'kestrel' has no attribute {name!r}")
