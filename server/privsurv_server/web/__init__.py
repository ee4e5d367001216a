"""The web page and the API reference. Both are static files that call the public REST API."""

import mimetypes
from pathlib import Path
from typing import override

from fastapi import FastAPI, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_VENDOR_PACKAGES: list[str | tuple[str, str]] = [
    ("plotly", "package_data"),
    ("fastapi_swagger", "resources"),
]
_CONTENT_SECURITY_POLICY = [
    "default-src 'none'",
    "script-src 'self'",
    "connect-src 'self'",
    "style-src 'self' 'unsafe-inline'",  # Plotly writes its styles into the page.
    "img-src 'self' data: blob:",  # A heat map, and the server's figures.
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
]
_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_SECURITY_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # Revalidated on each use, so versions never mix after an upgrade.
}


class _StaticFilesWithHeaders(StaticFiles):
    @override
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        return response


def mount_web_app(app: FastAPI) -> None:
    # Windows' MIME registry can be wrong, and browsers refuse a module of the wrong type.
    mimetypes.add_type("text/javascript", ".js")
    for path, files in {
        "/static/vendor": _StaticFilesWithHeaders(packages=_VENDOR_PACKAGES),
        "/static": _StaticFilesWithHeaders(directory=_STATIC_DIRECTORY),
    }.items():
        # The fastest compression level, since these routes need no token.
        app.mount(path, GZipMiddleware(files, compresslevel=1), name="static_file")

    @app.get("/", include_in_schema=False, name="page")
    def get_page() -> FileResponse:
        return FileResponse(_STATIC_DIRECTORY / "index.html", headers=_HEADERS)

    @app.get("/docs", include_in_schema=False, name="api_reference")
    def get_api_reference() -> FileResponse:
        return FileResponse(_STATIC_DIRECTORY / "docs.html", headers=_HEADERS)
