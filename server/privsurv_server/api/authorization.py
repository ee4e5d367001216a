"""Authentication and per-route access rules, enforced before the request body is read."""

import hmac
import inspect
import io
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any, override

import orjson
from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from privsurv_server.api import problems
from privsurv_server.api.service import Service
from privsurv_server.storage import studies, tokens
from privsurv_server.storage.audit import Actor
from privsurv_server.storage.database import Database
from privsurv_server.storage.studies import StoredStudy
from privsurv_shared import limits
from privsurv_shared.access import Role

_bearer = HTTPBearer(auto_error=False)
_PAUSED_MESSAGE = (
    "The study is paused, because the server was restored from a backup. Its admin must repeat"
    " the revocations, withdrawals and closures since that backup, then run"
    " `privsurv study resume`."
)


@dataclass(frozen=True)
class _AccessRule:
    roles: tuple[Role, ...]
    max_body_bytes: int
    while_paused: bool


_RULES: dict[Callable[..., Any], _AccessRule] = {}


def allow_roles[Endpoint: Callable[..., Any]](
    *roles: Role, max_body_bytes: int = limits.SMALL_BODY_BYTES, while_paused: bool = False
) -> Callable[[Endpoint], Endpoint]:
    """Declare a route's access rule. A route without one prevents startup.

    `while_paused` admits the admin to a paused study. Any other token may have been revoked since
    the backup, so it is always refused there.
    """

    def register_rule(endpoint: Endpoint) -> Endpoint:
        _RULES[endpoint] = _AccessRule(roles, max_body_bytes, while_paused)
        return endpoint

    return register_rule


@dataclass(frozen=True)
class RequestContext:
    """An authorized request's actor, and its study if it has one."""

    service: Service
    actor: Actor
    resolved_study: StoredStudy | None

    @property
    def database(self) -> Database:
        return self.service.database

    @property
    def study(self) -> StoredStudy:
        if self.resolved_study is None:
            raise HTTPException(404, "There is no study of that name. Check its spelling.")
        return self.resolved_study


async def _get_context(request: Request) -> RequestContext:
    context: RequestContext = request.state.context
    return context


async def _get_study_context(request: Request, study: Annotated[str, Path()]) -> RequestContext:
    return await _get_context(request)  # `study` documents the path parameter.


Context = Annotated[RequestContext, Depends(_get_context)]
StudyContext = Annotated[RequestContext, Depends(_get_study_context)]


def create_authorized_router(prefix: str, tag: str) -> APIRouter:
    problem = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=_AuthorizedRoute,
        dependencies=[Depends(_bearer)],
        responses={
            "4XX": {
                "description": "The cause and the remedy.",
                "model": problems.Problem,
                "content": problem,
            }
        },
    )


class _AuthorizedRoute(APIRoute):
    @override
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        rule = _RULES[self.endpoint]
        # A write that waits for a database lock blocks a thread of the pool that reads use too.
        # The asynchronous endpoints have their own limiters and threads.
        is_blocking_write = self.methods != {"GET"} and not inspect.iscoroutinefunction(
            self.endpoint
        )

        async def authorize_and_handle(request: Request) -> Response:
            credentials = await _bearer(request)
            token = credentials.credentials if credentials else ""
            service: Service = request.app.state.service
            request.state.context = await run_in_threadpool(
                _authorize_request, service, token, rule, request.path_params.get("study")
            )
            request = _SizeLimitedRequest(request, rule.max_body_bytes)
            if not is_blocking_write:
                return await handle(request)
            await request.body()  # First, so that a slow client does not hold the semaphore.
            async with service.write_semaphore:
                return await handle(request)

        return authorize_and_handle


def _authorize_request(
    service: Service, token: str, rule: _AccessRule, study_name: str | None
) -> RequestContext:
    actor, study = _authenticate_token(service, token)
    if actor.role not in rule.roles:
        raise HTTPException(
            403,
            f"This needs a token with the role {' or '.join(rule.roles)}. Yours has {actor.role}.",
        )
    if study and study_name not in (None, study.definition.name):
        raise HTTPException(
            403, f"This token is for the study {study.definition.name}. Check the study's name."
        )
    # PostgreSQL rejects NUL in text, so an unprintable name is not looked up.
    if actor.role == "admin" and study_name and study_name.isprintable():
        study = studies.find_study(service.database, study_name)
    if study and study.paused and not (rule.while_paused and actor.role == "admin"):
        raise HTTPException(423, _PAUSED_MESSAGE)
    return RequestContext(service, actor, study)


def _authenticate_token(service: Service, token: str) -> tuple[Actor, StoredStudy | None]:
    if service.admin_digest and hmac.compare_digest(tokens.hash_token(token), service.admin_digest):
        return tokens.ADMIN, None
    holder = tokens.find_token_holder(service.database, token)
    # An admin token in the environment replaces the one generated at the first start.
    if holder is None or (service.admin_digest and holder[0].role == "admin"):
        raise HTTPException(
            401,
            "The token is missing, wrong, expired or revoked."
            " Check it, or ask the study's admin for a new one.",
            {"WWW-Authenticate": "Bearer"},
        )
    return holder


class _SizeLimitedRequest(Request):
    """Limits the body's size. FastAPI's own limit responds in plain text, and before a 401."""

    def __init__(self, request: Request, max_bytes: int) -> None:
        super().__init__(request.scope, request.receive)
        self._max_bytes = max_bytes

    @override
    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            self._check_size(int(self.headers.get("content-length", 0)))
            buffer = io.BytesIO()  # Joining a list of chunks would need twice the memory.
            async for chunk in self.stream():
                buffer.write(chunk)
                self._check_size(buffer.tell())
            self._body = buffer.getvalue()
        return self._body

    @override
    async def json(self) -> Any:
        return orjson.loads(await self.body())

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise HTTPException(
                413, f"The body is over {self._max_bytes >> 20} MB. Split the request."
            )
