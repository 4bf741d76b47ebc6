"""The journal's tables. Columns are what is searched by; the rest is a frozen value as JSON."""

from kestrel.journal.tables import advisor, core, lessons, results

__all__ = ["advisor", "core", "lessons", "results"]
