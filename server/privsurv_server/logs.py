"""Logs as JSON lines on standard error."""

import logging
import sys
import traceback

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger


def configure_logging() -> None:
    shared_processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        _redact_exception,
    ]
    renderer = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*shared_processors, renderer],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared_processors)
    )
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("uvicorn.error").setLevel(logging.INFO)


def _redact_exception(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    """An exception's text may quote a submitted value, so only its type and stack are logged."""
    if info := event.pop("exc_info", None):
        error = info if isinstance(info, BaseException) else info[1]
        frames = traceback.extract_tb(error.__traceback__)
        event["exception"] = type(error).__name__
        event["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return event
