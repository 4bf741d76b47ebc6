"""The `alerts`, `mqtt` and `monitor` blocks of config/kestrel.yaml."""

from kestrel.domain.fields import Section


class AlertSettings(Section):
    pass


class MqttSettings(Section):
    pass


class MonitorSettings(Section):
    pass
