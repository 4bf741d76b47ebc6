"""Everything that is served over HTTP: the feed, the console, the webhook and the monitor."""
