"""The `lessons` block of config/kestrel.yaml."""

from kestrel.domain.fields import Section


class LessonSettings(Section):
    enabled: bool = True
