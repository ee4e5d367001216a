"""The health check, Prometheus metrics and request logging."""

import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path

import anyio
import prometheus_client as prometheus
import psutil
import structlog
from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from privsurv_server.api.problems import DATABASE_UNAVAILABLE_MESSAGE, RETRY_AFTER_HEADERS
from privsurv_server.api.service import Service
from privsurv_server.storage.errors import DatabaseWriteError

router = APIRouter(tags=["operations"])

_HEALTH_TIMEOUT_SECONDS = 4
_POLLED_ROUTES = "health", "metrics", "identify"  # Logged only on failure.
_logger = structlog.get_logger()
_REQUEST_SECONDS = prometheus.Histogram("privsurv_request_seconds", "Request duration.", ["route"])
_REQUEST_COUNT = prometheus.Counter("privsurv_requests", "Completed requests.", ["route", "status"])
_REQUESTS_IN_FLIGHT = prometheus.Gauge(
    "privsurv_requests_in_flight", "Requests in progress.", multiprocess_mode="livesum"
)


@router.get("/healthz", name="health")
async def check_health(request: Request) -> dict[str, str]:
    """200 when the database responds and is writable, and otherwise 503."""
    service: Service = request.app.state.service
    # One check at a time, so that an unresponsive database blocks only one thread.
    if service.health_check is None or service.health_check.done():
        check = anyio.to_thread.run_sync(
            service.database.check_writable, limiter=anyio.CapacityLimiter(1)
        )
        service.health_check = asyncio.ensure_future(check)
    try:
        await asyncio.wait_for(asyncio.shield(service.health_check), _HEALTH_TIMEOUT_SECONDS)
    except TimeoutError:
        raise HTTPException(503, DATABASE_UNAVAILABLE_MESSAGE, RETRY_AFTER_HEADERS) from None
    except DatabaseWriteError as error:
        raise HTTPException(503, str(error)) from None
    return {"status": "ok"}


@router.get("/metrics", include_in_schema=False, name="metrics")
def get_metrics() -> Response:
    registry = prometheus.REGISTRY
    if metrics_directory := os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
        _remove_dead_workers_gauges(Path(metrics_directory))
        registry = prometheus.CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return Response(prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST)


def _remove_dead_workers_gauges(metrics_directory: Path) -> None:
    """Uvicorn has no hook for a worker's exit, and a killed worker cannot remove its own."""
    for file in metrics_directory.glob("gauge_livesum_*.db"):
        if not psutil.pid_exists(pid := int(file.stem.rpartition("_")[2])):
            with suppress(FileNotFoundError):  # A concurrent request removed it.
                mark_process_dead(pid)  # type: ignore[no-untyped-call]


class MonitoringMiddleware:
    """Records each request by its route's name. The path is client input, so it is never used."""

    def __init__(self, app: ASGIApp, log_requests: bool) -> None:
        self.app, self.log_requests = app, log_requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start_time, status = time.perf_counter(), 500

        async def capture_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            with _REQUESTS_IN_FLIGHT.track_inprogress():
                await self.app(scope, receive, capture_status)
        finally:
            self._record_request(scope, status, time.perf_counter() - start_time)

    def _record_request(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "name", None) or "other"
        _REQUEST_SECONDS.labels(route).observe(seconds)
        _REQUEST_COUNT.labels(route, status).inc()
        if not self.log_requests or (route in _POLLED_ROUTES and status == 200):
            return
        fields = {}
        if context := scope.get("state", {}).get("context"):
            study = context.resolved_study and context.resolved_study.definition.name
            fields = {"role": context.actor.role, "name": context.actor.name, "study": study}
            # Validated ids and names, which the admin needs after a restore.
            if status < 300 and scope["method"] in ("POST", "DELETE"):
                fields |= scope["path_params"]
        _logger.info("request", route=route, status=status, ms=round(1000 * seconds, 1), **fields)
