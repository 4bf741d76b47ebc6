"""kestrel alert"""

from kestrel.cli.common import HomeOption
from kestrel.config.home import Home


def command(home: HomeOption = None) -> None:
    """Send an alert that the daemon is down, with why and what is open. For OnFailure=."""
    from kestrel.ops.failure_alert import alert_failure

    print(alert_failure(Home.find(home)))
