"""The state of one server process. All of it can be rebuilt from the database."""

import asyncio
from uuid import UUID

import anyio

from privsurv_server.api.concurrency import ConcurrencyLimiter, QueryCoalescer
from privsurv_server.api.snapshots import SnapshotCache
from privsurv_server.settings import Settings
from privsurv_server.storage import tokens
from privsurv_server.storage.database import Database
from privsurv_server.storage.erasure import Eraser

_MAX_CONCURRENT_WRITES = 8  # Of the 40 threads in the default pool.


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database)
        self.eraser = Eraser(self.database)
        self.snapshots = SnapshotCache(self.database, settings.cache_mb * 2**20)
        query_limiter = ConcurrencyLimiter(settings.max_queries, timeout_seconds=0.5)
        self.query_coalescer = QueryCoalescer(query_limiter)
        self.upload_limiter = ConcurrencyLimiter(settings.max_uploads, timeout_seconds=20)
        self.write_semaphore = anyio.Semaphore(_MAX_CONCURRENT_WRITES, fast_acquire=True)
        self.health_check: asyncio.Future[None] | None = None
        token = settings.admin_token
        self.admin_digest = tokens.hash_token(token.get_secret_value()) if token else None

    def discard_withdrawn(self, study_id: UUID) -> None:
        """Remove a withdrawn or replaced release from memory and from the database's files."""
        self.snapshots.evict_study(study_id)
        self.eraser.erase_deleted()

    def close(self) -> None:
        self.eraser.close()
        self.database.close()
