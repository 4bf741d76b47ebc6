"""The operator's commands and approvals by Telegram."""
