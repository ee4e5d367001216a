"""Concurrency limits for queries and uploads, and coalescing of identical queries."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from uuid import UUID

import anyio
from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from privsurv_server.api.problems import RETRY_AFTER_HEADERS
from privsurv_shared.cancellation import cancel_when


class ConcurrencyLimiter:
    """Runs at most `max_count` functions in threads, with a 429 after `timeout_seconds` queued.

    One study may use all but one of the threads, or the only one.
    """

    def __init__(self, max_count: int, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._semaphore = anyio.Semaphore(max_count, fast_acquire=True)
        self._study_semaphores: dict[UUID, anyio.Semaphore] = defaultdict(
            lambda: anyio.Semaphore(max(max_count - 1, 1), fast_acquire=True)
        )
        self._threads = anyio.CapacityLimiter(max_count)  # Separate from the default thread pool.

    async def run_in_thread[T](self, study_id: UUID, function: Callable[[], T]) -> T:
        async with AsyncExitStack() as stack:
            with anyio.move_on_after(self._timeout_seconds) as timeout_scope:
                await stack.enter_async_context(self._study_semaphores[study_id])
                await stack.enter_async_context(self._semaphore)
            if timeout_scope.cancelled_caught:
                message = "The server is busy. Try again shortly."
                raise HTTPException(429, message, RETRY_AFTER_HEADERS)
            return await anyio.to_thread.run_sync(function, limiter=self._threads)


@dataclass
class _Job:
    task: asyncio.Task[bytes]
    requests: set[Request]


class QueryCoalescer:
    """Identical queries share one computation, cancelled when its last client disconnects."""

    def __init__(self, limiter: ConcurrencyLimiter) -> None:
        self._limiter = limiter
        self._jobs: dict[Hashable, _Job] = {}

    async def run_or_join(
        self, request: Request, study_id: UUID, query_key: Hashable, compute: Callable[[], bytes]
    ) -> bytes:
        key = study_id, query_key
        if key not in self._jobs or self._jobs[key].task.done():
            self._jobs[key] = self._start_job(study_id, compute)
        job = self._jobs[key]
        job.requests.add(request)
        disconnect = asyncio.ensure_future(_wait_for_disconnect(request))
        try:
            await asyncio.wait([job.task, disconnect], return_when=asyncio.FIRST_COMPLETED)
        finally:
            disconnect.cancel()
            job.requests.remove(request)
            if not job.requests and self._jobs.get(key) is job:
                del self._jobs[key]
        if not job.task.done():
            raise ClientDisconnect
        return job.task.result()

    def _start_job(self, study_id: UUID, compute: Callable[[], bytes]) -> _Job:
        requests: set[Request] = set()

        def compute_until_cancelled() -> bytes:
            with cancel_when(lambda: not requests):
                return compute()

        task = asyncio.ensure_future(self._limiter.run_in_thread(study_id, compute_until_cancelled))
        # asyncio logs an exception that nothing retrieves.
        task.add_done_callback(lambda finished: finished.cancelled() or finished.exception())
        return _Job(task, requests)


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
