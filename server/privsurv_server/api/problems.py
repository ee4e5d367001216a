"""Every error as application/problem+json. None repeats a submitted value or a token."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus

import structlog
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from sqlalchemy.exc import InterfaceError, OperationalError, TimeoutError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from privsurv_reports import PresentationError
from privsurv_server.mechanisms.validation import InvalidReleaseError
from privsurv_server.storage.errors import (
    ConflictError,
    DamagedDataError,
    DatabaseWriteError,
    NotFoundError,
    PreconditionFailedError,
    WithdrawnError,
)
from privsurv_shared.analyses.advice import Advice, RefusalError
from privsurv_shared.cancellation import QueryTimeoutError
from privsurv_shared.validation_errors import describe_validation_errors, group_errors_by_location

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_HEADERS = {"Retry-After": "1"}
_STATUS_BY_ERROR_TYPE = {
    NotFoundError: 404,
    ConflictError: 409,
    WithdrawnError: 410,
    PreconditionFailedError: 412,
    InvalidReleaseError: 422,
    RefusalError: 422,
    QueryTimeoutError: 422,
    PresentationError: 422,
    DamagedDataError: 500,
    DatabaseWriteError: 507,
}
DATABASE_UNAVAILABLE_MESSAGE = "The database is unavailable. Try again shortly."
_DATABASE_UNAVAILABLE_ERRORS = OperationalError, InterfaceError, TimeoutError


class FieldError(BaseModel):
    location: list[str | int]
    message: str


class Problem(BaseModel):
    """RFC 9457. `detail` gives the cause and the remedy."""

    title: str
    status: int
    detail: str
    errors: list[FieldError] = Field(default=[], description="The invalid fields, where known.")
    limitation: str | None = Field(default=None, description="A refusal's cause, without advice.")
    advice: list[Advice] = Field(default=[], description="A refusal's remedies, as data.")


def install_error_handlers(app: FastAPI) -> None:
    handled_types = (
        *_STATUS_BY_ERROR_TYPE,
        *_DATABASE_UNAVAILABLE_ERRORS,
        HTTPException,
        RequestValidationError,
        ClientDisconnect,
    )
    for error_type in (*handled_types, Exception):
        app.add_exception_handler(error_type, _handle_error)


async def _handle_error(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return _create_problem_response(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        errors = [
            FieldError(location=list(location), message=message)
            for location, message in group_errors_by_location(error.errors()).items()
        ]
        return _create_problem_response(
            422,
            f"The request is not valid. {describe_validation_errors(error.errors())}",
            errors=errors,
        )
    if isinstance(error, ClientDisconnect):
        return _create_problem_response(400, "The connection ended early. Send the request again.")
    if isinstance(error, _DATABASE_UNAVAILABLE_ERRORS):
        structlog.get_logger().error("database unavailable", exception=type(error).__name__)
        return _create_problem_response(503, DATABASE_UNAVAILABLE_MESSAGE, RETRY_AFTER_HEADERS)
    if isinstance(error, RefusalError):
        errors = [FieldError(location=[error.field], message=str(error))] if error.field else []
        return _create_problem_response(422, str(error), errors=errors, refusal=error)
    for error_type, status in _STATUS_BY_ERROR_TYPE.items():
        if isinstance(error, error_type):
            return _create_problem_response(status, str(error))
    headers = {"Connection": "close"}  # Uvicorn drops the connection after logging the error.
    return _create_problem_response(
        500, "The server failed. Its operator can find the cause in its log.", headers
    )


def _create_problem_response(
    status: int,
    detail: str,
    headers: Mapping[str, str] | None = None,
    errors: Sequence[FieldError] = (),
    refusal: RefusalError | None = None,
) -> JSONResponse:
    problem = Problem(
        title=HTTPStatus(status).phrase, status=status, detail=detail, errors=list(errors)
    )
    if refusal:
        problem.limitation, problem.advice = refusal.limitation, refusal.advice
    return JSONResponse(problem.model_dump(exclude_defaults=True), status, headers, MEDIA_TYPE)
