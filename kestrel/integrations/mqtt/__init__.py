"""MQTT: records and setups go out. Notes, facts and signals come in."""
