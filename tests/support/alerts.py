"""Alerts that are kept for a test to read."""


class KeptAlerts:
    def __init__(self):
        self.told = []
        self.faults = {}

    def fault(self, key, message):
        if key not in self.faults:
            self.told.append(message)
        self.faults[key] = message

    def clear(self, key):
        self.faults.pop(key, None)

    def event(self, message):
        self.told.append(message)
