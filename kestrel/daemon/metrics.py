"""/healthz and /metrics on loopback. A thread serves the last status, so that a daemon whose
event loop is stuck still answers, and says so.
"""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from kestrel.domain.ports import Alerts
from kestrel.domain.ruling import Outcome
from kestrel.ops.daemon_status import DaemonStatus
from kestrel.system.clock import wall_time

HOST = "127.0.0.1"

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


class MetricsServer:
    def __init__(self, port: int, status: Callable[[], DaemonStatus], alerts: Alerts) -> None:
        self._port, self._status, self._alerts = port, status, alerts
        self._server: _Server | None = None

    @property
    def url(self) -> str | None:
        return f"http://{HOST}:{self._server.server_port}" if self._server else None

    def listen(self) -> None:
        """A port that is taken is a fault and no more: call again later."""
        if self._server:
            return
        try:
            self._server = _Server(self._port, self._status)
        except OSError as error:
            self._alerts.fault(
                "monitor",
                f"No /healthz or /metrics, as port {self._port} is unavailable ({error.strerror}). "
                "Trading goes on. Give each instance a monitor.port of its own.",
            )
            return
        self._alerts.clear("monitor")
        threading.Thread(target=self._server.serve_forever, name="monitor", daemon=True).start()

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()


class _Server(ThreadingHTTPServer):
    def __init__(self, port: int, status: Callable[[], DaemonStatus]) -> None:
        super().__init__((HOST, port), _Handler)
        self.status, self.registry = status, CollectorRegistry()
        self.registry.register(_Figures(status))
        ProcessCollector(registry=self.registry)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/healthz":
                status = self.server.status()
                health = status.health(wall_time())
                body = {"health": health, "stalled": status.stalled, "faults": list(status.faults)}
                code = HTTPStatus.OK if _alive(status) else HTTPStatus.SERVICE_UNAVAILABLE
                self._answer(code, "application/json", f"{json.dumps(body)}\n".encode())
            case "/metrics":
                metrics = generate_latest(self.server.registry)
                self._answer(HTTPStatus.OK, CONTENT_TYPE_LATEST, metrics)
            case _:
                self._answer(HTTPStatus.NOT_FOUND, "text/plain", b"Try /healthz or /metrics.\n")

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """A scrape every few seconds is no news."""

    def _answer(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


class _Figures(Collector):
    def __init__(self, status: Callable[[], DaemonStatus]) -> None:
        self._status = status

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
