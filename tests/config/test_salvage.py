"""What is still read of broken settings."""

from kestrel.config.home import Home
from kestrel.config.salvage import salvage_settings


def test_mqtt_keys_that_do_not_fit_together_cost_only_their_own_block(tmp_path):
    home = Home(tmp_path)
    (tmp_path / "config").mkdir()
    (tmp_path / "config/kestrel.yaml").write_text(
        "exchange:\n  id: okx\nwebhook:\n  port: 8740\nmonitr:\n  port: 9\nmqtt:\n  host: lan\n"
    )
    found = salvage_settings(home, {"KESTREL_MQTT__PASSWORD": "with-no-username"})
    assert (found.exchange.id, found.webhook.port, found.mqtt.host) == ("okx", 8740, None)
