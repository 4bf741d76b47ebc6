"""The `universe` block of config/kestrel.yaml."""

from kestrel.domain.fields import Section, Symbol


class UniverseSettings(Section):
    symbols: tuple[Symbol, ...] = ()
    """A fixed list. Left empty, the busiest contracts are taken."""
