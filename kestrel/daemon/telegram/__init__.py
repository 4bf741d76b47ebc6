"""The operator's commands by Telegram. Off until `telegram.chat` is set."""
