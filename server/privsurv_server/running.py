"""Starting the server, as the main process or in a background thread."""

import os
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import uvicorn
from sqlalchemy.exc import OperationalError
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from privsurv_server import logs
from privsurv_server.api.app import create_app
from privsurv_server.settings import Settings
from privsurv_server.storage import schema, tokens
from privsurv_server.storage.database import Database

_UVICORN_OPTIONS: dict[str, Any] = {
    "log_config": None,
    "access_log": False,
    "server_header": False,
    "ws": "none",
    "timeout_graceful_shutdown": 30,
    "timeout_worker_healthcheck": 60,  # Parsing a large release blocks a worker.
    "timeout_keep_alive": 130,  # Longer than a proxy's, which would reuse a closing connection.
}


@retry(  # The database may still be starting.
    retry=retry_if_exception_type(OperationalError),
    stop=stop_after_delay(10),
    wait=wait_fixed(0.5),
    reraise=True,
)
def prepare_database(settings: Settings) -> str | None:
    """Migrate the database. Return the admin token if this call generated one."""
    with closing(Database(settings.database)) as database:
        schema.migrate_database(database)
        return None if settings.admin_token else tokens.create_first_admin_token(database)


def run_server(host: str, port: int, workers: int) -> None:
    logs.configure_logging()
    with ExitStack() as stack:
        if workers > 1:
            metrics_directory = stack.enter_context(tempfile.TemporaryDirectory())
            os.environ.setdefault("PROMETHEUS_MULTIPROC_DIR", metrics_directory)
        target = "privsurv_server.api.app:create_app_from_environment"
        uvicorn.run(target, factory=True, host=host, port=port, workers=workers, **_UVICORN_OPTIONS)


@contextmanager
def serve_in_background(settings: Settings, port: int = 0) -> Iterator[str]:
    """Run a server on loopback in a thread, and yield its URL."""
    prepare_database(settings)
    server = uvicorn.Server(
        uvicorn.Config(create_app(settings, log_requests=False), **_UVICORN_OPTIONS)
    )
    with socket.create_server(("127.0.0.1", port)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
