"""The `feed` block, for whatever publishes records. A `delay` in the wrong block is refused."""

from kestrel.config.home import Home
from kestrel.config.reader.mistakes import mistake_at
from kestrel.config.reader.text import read_text
from kestrel.config.reader.tree import parse
from kestrel.config.settings import load_feed_settings
from kestrel.publiclog.settings import FeedSettings


def load_publishing_settings(home: Home) -> FeedSettings:
    """The other blocks are not checked, so a `delay` added to one would count as unset."""
    feed, path = load_feed_settings(home), home.settings_file
    tree = parse(read_text(path), str(path), [])
    for name, block in tree.children().items() if tree else ():
        delay = block.children().get("delay")
        if name != "feed" and delay and isinstance(delay.value, str):
            message = f"`delay` stands under `{name}`, where it does nothing: move it under `feed`"
            raise mistake_at(path, delay.place.line, message)
    return feed
