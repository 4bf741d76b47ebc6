"""A daemon with one gated strategy, and the requests of its bot."""

import json
from contextlib import closing

from kestrel.web.feed.index import LogIndex
from kestrel.web.feed.terms import CurrentTerms
from tests.loopback.model import says
from tests.support.signals import SECRET, SignalRig, list_strategies

BOT = "my_bot"


def by_score(scripts):
    """A model that tells setups apart by their score, and approves any other."""
    return lambda request: scripts.get(request.score, says())(request)


class GateRig(SignalRig):
    def __init__(self, root, *coins, **settings):
        usual = {"mode": "paper", "advisor__samples": 1, "lessons__enabled": False}
        super().__init__(root, *coins, **usual | settings)
        self.list_bot()

    def list_bot(self, gate="observe", **keys):
        plan = {"gate": gate, "stop_pct": 10, "target": "none", "max_per_hour": 10_000}
        list_strategies(self.home.rules, **{BOT: plan | keys, "other": {}})

    def switch(self, gate):
        self.list_bot(gate)
        self.until(lambda: self.post_to("gate").json()["gate"] == gate, "the reload")

    def post_to(self, route, **fields):
        body = json.dumps({"secret": SECRET, "strategy": BOT} | fields)
        return self.http.post(self.url.replace("signal", route), content=body, timeout=70)

    def ask(self, id, **fields):
        usual = {"id": id, "symbol": "ONE", "action": "short", "wait": 60}
        return self.post_to("ruling", **usual | fields).json()

    def report(self, id, opened, entry_price, exit_price, return_pct, **fields):
        trade = {"id": id, "opened": opened, "closed": self.venue.now(), "return_pct": return_pct}
        prices = {"entry_price": entry_price, "exit_price": exit_price}
        return self.post_to("result", **trade | prices | fields)

    def shown(self, time):
        """How many records the public would see then."""
        log = self.home.public_log
        with closing(
            LogIndex(log, CurrentTerms(self.home, log, print), lambda: time, print)
        ) as index:
            index.refresh()
            return len(index)

    def status(self):
        return json.loads(self.kestrel("status", "--json").stdout)
