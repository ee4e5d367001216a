"""Erasing deleted releases from the database's files, which an open reader can delay."""

import threading

import structlog

from privsurv_server.storage.database import Database

_RETRY_INTERVAL_SECONDS = 1.0


class Eraser:
    """Truncates the write-ahead log, and retries in a background thread until that succeeds."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._pending, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._retry_pending, name="eraser", daemon=True)
        self._thread.start()
        self.erase_deleted()  # An earlier process may have exited with an erasure pending.

    def erase_deleted(self) -> None:
        """Call this after committing a deletion. It does not wait for a long reader."""
        if not self._database.truncate_wal():
            structlog.get_logger().warning("erasure deferred")
            self._pending.set()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _retry_pending(self) -> None:
        while not self._closed.wait(_RETRY_INTERVAL_SECONDS):
            if self._pending.is_set():
                self._pending.clear()  # Before the attempt, so a concurrent request is not lost.
                if self._database.truncate_wal():
                    structlog.get_logger().info("erasure completed")
                else:
                    self._pending.set()
