"""Send an alert that the daemon is down, with why and what is open. For OnFailure=."""

from kestrel.cli.common import HomeOption
from kestrel.config.home import Home
from kestrel.integrations.failure_alert import alert_failure


def command(home: HomeOption = None) -> None:
    print(alert_failure(Home.find(home)))
