"""/healthz and /metrics on loopback. A thread serves the last status, so that a daemon whose
event loop is stuck still answers, and says so.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kestrel.domain.errors import InputError
from kestrel.domain.ports import Alerts
from kestrel.domain.ruling import Outcome
from kestrel.reports.daemon_status import DaemonStatus
from kestrel.system.clock import wall_time
from kestrel.system.network import LOOPBACK, listen
from kestrel.web.server import serve

_MOST_AT_ONCE = 100

FIGURES = {
    "cycles_total": "Cycles run.",
    "missed_closes_total": "Closes for which no cycle ran.",
    "last_close_timestamp_seconds": "The close of the last cycle, by the exchange's clock.",
    "cycle_duration_seconds": "How long the last cycle took.",
    "symbols": "Symbols scanned.",
    "halted": "1 while the kill switch stops entries.",
    "threshold": "The score that a PROCEED needs.",
    "consecutive_veto": "The streak of refusals that sets the threshold.",
    "losing_streak": "Losing trades in a row.",
    "open_positions": "Trades that are open.",
    "unsettled_orders": "Entries with order status unknown.",
    "equity_usdt": "Equity at the last cycle.",
    "realised_profit_usdt": "Realised PnL of all closed trades, after costs.",
    "daily_loss_ratio": "The UTC day's worst loss.",
    "drawdown_ratio": "The fall from the peak.",
    "model_calls": "Model calls in this UTC day.",
    "model_tokens": "Model tokens in this UTC day.",
    "model_cost": "Model cost in this UTC day, in the currency of the advisor's prices.",
    "model_budget_spent": "1 while the day's budget allows no ruling.",
}


class MetricsServer(Collector):
    def __init__(self, port: int, status: Callable[[], DaemonStatus], alerts: Alerts) -> None:
        self._port, self._status, self._alerts = port, status, alerts
        self._serving, self._registry = ExitStack(), CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self.url: str | None = None

    def listen(self) -> None:
        """Start serving. A port that is taken is only a fault: call again later."""
        if self.url:
            return
        # The metrics hold equity, and any user of the machine can find a port.
        key = "" if self._port else f"/{secrets.token_hex(16)}"
        routes = [Route(f"{path}/healthz", self._health) for path in {"", key}]
        app = Starlette(routes=[*routes, Route(f"{key}/metrics", self._metrics)])
        try:
            listener = listen(LOOPBACK, self._port, "monitor.port")
        except InputError as error:
            self._alerts.fault("monitor", f"Trading goes on with no /healthz or /metrics: {error}.")
        else:
            self._alerts.clear("monitor")
            address = self._serving.enter_context(serve(app, listener, _MOST_AT_ONCE))
            self.url = address.rstrip("/") + key

    def close(self) -> None:
        self._serving.close()

    async def _health(self, request: Request) -> Response:
        status = self._status()
        health = status.health(wall_time())
        body = {"health": health, "stalled": status.stalled, "faults": list(status.faults)}
        return JSONResponse(body, 200 if _alive(status) else 503)

    async def _metrics(self, request: Request) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        yield GaugeMetricFamily("kestrel_up", "1 while the loop makes progress.", _alive(status))
        yield GaugeMetricFamily("kestrel_faults", "Faults that stand.", len(status.faults))
        for name, value in status.figures.items():
            family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            yield family(f"kestrel_{name}", FIGURES[name], value)
        decisions = CounterMetricFamily("kestrel_decisions", "Setups decided.", labels=["outcome"])
        for outcome in Outcome:
            decisions.add_metric([outcome], status.outcomes.get(outcome, 0))
        yield decisions


def _alive(status: DaemonStatus) -> bool:
    return status.health(wall_time()) in ("ok", "degraded")
