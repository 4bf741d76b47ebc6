"""What the daemon tells and hears of other services: alerts, Telegram, MQTT and time stamps."""
