"""The application factory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from threadpoolctl import threadpool_limits

from privsurv_server import logs
from privsurv_server.api import admin, monitoring, problems, queries, releases, rounds
from privsurv_server.api.service import Service
from privsurv_server.settings import Settings
from privsurv_server.web import mount_web_app


def create_app(settings: Settings, *, log_requests: bool = True) -> FastAPI:
    """Create the application. The database must already be migrated."""

    @asynccontextmanager
    async def manage_service(app: FastAPI) -> AsyncIterator[None]:
        threadpool_limits(1)  # BLAS threads would contend with concurrent queries.
        app.state.service = Service(settings)
        yield
        app.state.service.close()

    app = FastAPI(
        title="privsurv",
        summary="Survival analysis on locally private failure indicators.",
        version=version("privsurv"),
        lifespan=manage_service,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # FastAPI's telemetry would export the text of validation errors and exceptions.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    for routes in (queries, releases, rounds, admin, monitoring):
        app.include_router(routes.router)
    mount_web_app(app)
    problems.install_error_handlers(app)
    app.add_middleware(monitoring.MonitoringMiddleware, log_requests=log_requests)
    return app


def create_app_from_environment() -> FastAPI:
    """Create the application of one uvicorn worker."""
    logs.configure_logging()
    return create_app(Settings())
