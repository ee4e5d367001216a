"""The HTTP transport: URL validation, TLS, proxies, retries with backoff, and error messages."""

import ipaddress
import os
import re
import ssl
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from importlib.util import find_spec

import certifi
import httpx
import orjson
import tenacity
import truststore
from pydantic import BaseModel, ValidationError

from privsurv._errors import InputError, PrivacyStop, ServerError
from privsurv_shared import packed_answer
from privsurv_shared.limits import PROTOCOL_HEADER, PROTOCOL_VERSION
from privsurv_shared.validation_errors import describe_validation_errors

_RETRY_TIMEOUT_SECONDS = 3.0  # The default. The upload of a release uses a longer timeout.
_RATE_LIMIT_RETRY_TIMEOUT_SECONDS = 120.0  # Applies after an HTTP 429.
_MAX_RETRY_AFTER_SECONDS = 120  # A longer Retry-After is reported instead of awaited.
_IDLE_TIMEOUT_SECONDS = 300.0
# A TLS socket applies its timeout to a whole `send`, so a body must be written in chunks.
_CHUNK_BYTES = 2**16
# httpcore reports a refused tunnel only as text: an HTTP status line, or a SOCKS reply.
_TRANSIENT_PROXY_ERROR = re.compile("429|50[0234]|Proxy Server could not connect")
_BACKOFF = tenacity.wait_exponential(multiplier=0.2, max=4) + tenacity.wait_random(0, 0.2)


class _TransientError(ServerError):
    def __init__(self, message: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message, status)
        self.retry_after = retry_after


class _ChunkedBody:
    """An iterable, not an iterator, so that a retry can read it again."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self._content), _CHUNK_BYTES):
            yield self._content[start : start + _CHUNK_BYTES]


class Connection:
    def __init__(self, url: str, token: str) -> None:
        server_url = _parse_server_url(url)
        token = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError("The token has non-ASCII or control characters. Copy it again.")
        self.url = str(server_url).rstrip("/")
        is_https = server_url.scheme == "https"
        # Plain HTTP never uses a proxy, which could read the token.
        self._proxy = _find_proxy(server_url) if is_https else None
        self._http = httpx.Client(
            base_url=server_url,
            headers={
                "Authorization": f"Bearer {token}",
                "Content-Type": "application/json",
                PROTOCOL_HEADER: str(PROTOCOL_VERSION),
            },
            timeout=httpx.Timeout(_IDLE_TIMEOUT_SECONDS, connect=10),
            # Plain HTTP needs no certificates, and loading them is slow.
            verify=_create_ssl_context() if is_https else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            proxy=self._proxy,
            trust_env=False,
            follow_redirects=False,
        )

    def close(self) -> None:
        self._http.close()

    def request_model[Model: BaseModel](
        self,
        response_model: type[Model],
        method: str,
        path: str,
        body: BaseModel | bytes | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        idempotent: bool = True,
        retry_timeout: float = _RETRY_TIMEOUT_SECONDS,
    ) -> Model:
        """Send a request, and parse the response body as `response_model`.

        Raises ServerError for a 2xx response with any other body, such as a proxy's login page.
        """
        if isinstance(body, BaseModel):
            body = body.model_dump_json(exclude_unset=True).encode()
        response = self.send(
            method, path, body, headers=headers, idempotent=idempotent, retry_timeout=retry_timeout
        )
        try:
            is_packed = response.headers.get("Content-Type") == packed_answer.MEDIA_TYPE
            decode = packed_answer.decode_answer if is_packed else orjson.loads
            return response_model.model_validate(decode(response.content))
        except ValidationError as error:
            problem = describe_validation_errors(error.errors())
        except ValueError:
            problem = "It is not JSON."
        raise ServerError(
            f"The answer from {self.url} is not valid. {_sanitize_text(problem)} Check that"
            " PRIVSURV_URL names a privsurv server, and tell its operator if it does."
        )

    def send(
        self,
        method: str,
        path: str,
        content: bytes | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        idempotent: bool = True,
        retry_timeout: float = _RETRY_TIMEOUT_SECONDS,
    ) -> httpx.Response:
        """Send a request, and retry transient failures.

        A request that is not idempotent is retried only if it certainly had no effect.
        """
        start_time = time.monotonic()

        def get_error(state: tenacity.RetryCallState) -> _TransientError:
            error = state.outcome and state.outcome.exception()
            return error if isinstance(error, _TransientError) else _TransientError("")

        def should_stop(state: tenacity.RetryCallState) -> bool:
            timeout = (
                _RATE_LIMIT_RETRY_TIMEOUT_SECONDS
                if get_error(state).status == 429
                else retry_timeout
            )
            return state.attempt_number > 2 and time.monotonic() - start_time > timeout

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            wait=lambda state: get_error(state).retry_after + _BACKOFF(state),
            stop=should_stop,
            reraise=True,
        )
        body = _ChunkedBody(content) if content else None
        if content:
            headers = {**(headers or {}), "Content-Length": str(len(content))}
        request = self._http.build_request(method, path, content=body, headers=headers)
        return retrying(self._send_once, request, idempotent)

    def _send_once(self, request: httpx.Request, idempotent: bool) -> httpx.Response:
        try:
            response = self._http.send(request)
        except httpx.RequestError as error:
            raise self._convert_network_error(error, idempotent) from None
        if response.is_success:
            return response
        status, detail = response.status_code, self._describe_error_response(response)
        if not (status == 429 or (idempotent and status in (500, 502, 503, 504))):
            raise ServerError(detail, status)
        if (retry_after := _parse_retry_after(response.headers)) > _MAX_RETRY_AFTER_SECONDS:
            raise ServerError(
                f"{detail} Its Retry-After header asks for a retry in {retry_after:,.0f} seconds.",
                status,
            )
        raise _TransientError(detail, status, retry_after)

    def _convert_network_error(self, error: httpx.RequestError, idempotent: bool) -> ServerError:
        if _is_certificate_error(error):
            return ServerError(
                f"The certificate of {self.url} is not trusted ({error}). For a private"
                " authority, set SSL_CERT_FILE to its certificate."
            )
        if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
            # A retry would add a second copy of a request that the server may still be processing.
            return ServerError(
                f"The connection to {self.url} was idle for {_IDLE_TIMEOUT_SECONDS:g} seconds and"
                " timed out. The request may have taken effect. Try again later, and tell the"
                " server's operator if it times out again."
            )
        if isinstance(error, httpx.ProxyError):
            if str(error).startswith("407"):
                return ServerError(
                    "The proxy requires valid credentials (407). Set HTTPS_PROXY to"
                    " http://user:password@host:port, or add the server's name to NO_PROXY."
                )
            is_transient = bool(_TRANSIENT_PROXY_ERROR.match(str(error)))
        else:
            is_transient = idempotent or isinstance(
                error, httpx.ConnectError | httpx.ConnectTimeout
            )
        error_type = _TransientError if is_transient else ServerError
        return error_type(self._describe_network_error(error))

    def _describe_network_error(self, error: httpx.RequestError) -> str:
        cause = _sanitize_text(str(error) or type(error).__name__)
        if self._proxy is None:
            return (
                f"Cannot reach {self.url} ({cause}). Check PRIVSURV_URL, and that the server is"
                " running."
            )
        return (
            f"Cannot reach {self.url} through the proxy at {self._proxy.url.netloc.decode()}"
            f" ({cause}). Check HTTPS_PROXY and that the proxy is running, or add the server's"
            " name to NO_PROXY."
        )

    def _describe_error_response(self, response: httpx.Response) -> str:
        if 300 <= response.status_code < 400:
            return (
                f"{self.url} answered with a redirect, which is never followed, since the token"
                " would go with it. Set PRIVSURV_URL to the server's final URL."
            )
        try:
            return _sanitize_text(str(response.json()["detail"]))
        except ValueError, KeyError, TypeError:
            return (
                f"{self.url} answered {response.status_code} {response.reason_phrase}."
                " Check PRIVSURV_URL, and that the server is running."
            )


def _parse_retry_after(headers: httpx.Headers) -> float:
    """Return the delay in seconds, or 0 if the header is absent or invalid (RFC 9110, 10.2.3)."""
    value = headers.get("Retry-After", "")
    if value.isdecimal():
        return float(value)
    retry_time = _parse_http_date(value)
    # The response's own Date makes the delay independent of this machine's clock.
    now = _parse_http_date(headers.get("Date", "")) or datetime.now(UTC)
    return max((retry_time - now).total_seconds(), 0) if retry_time else 0


def _parse_http_date(text: str) -> datetime | None:
    try:
        parsed = parsedate_to_datetime(text)
    except ValueError, OverflowError:
        return None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)  # The asctime form has no zone.


def _require_valid_port(url: httpx.URL, description: str) -> None:
    """The resolver would silently reduce a larger port modulo 65,536."""
    if url.port is not None and not 1 <= url.port <= 65535:
        raise InputError(f"The port of {description} must be from 1 to 65535.")


def _parse_server_url(url: str) -> httpx.URL:
    try:
        server_url = httpx.URL(url.strip())
    except httpx.InvalidURL:
        server_url = httpx.URL()
    has_extra_parts = server_url.userinfo or server_url.query or server_url.fragment
    if server_url.scheme not in ("http", "https") or not server_url.host or has_extra_parts:
        raise InputError("The server URL must have the form https://host or https://host:port.")
    _require_valid_port(server_url, "the server URL")
    if server_url.scheme == "http" and not _is_loopback(server_url.host):
        raise PrivacyStop(
            "Plain HTTP would send the token in the clear, and is allowed only on loopback."
            f" Use https://{server_url.host}."
        )
    return server_url


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _find_proxy(server_url: httpx.URL) -> httpx.Proxy | None:
    """Return the proxy for `server_url` from the environment or the system settings.

    httpx's own lookup cannot parse `[::1]` in NO_PROXY.
    """
    proxies = urllib.request.getproxies()
    proxy_url = proxies.get("https") or proxies.get("all")
    if not proxy_url or any(
        map(urllib.request.proxy_bypass, {server_url.host, server_url.netloc.decode()})
    ):
        return None
    proxy = None
    with suppress(httpx.InvalidURL, ValueError):
        proxy = httpx.Proxy(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
    if proxy and (proxy.url.scheme.startswith("http") or find_spec("socksio")):
        _require_valid_port(proxy.url, "the proxy in HTTPS_PROXY or ALL_PROXY")
        return proxy
    raise InputError(
        "The proxy in HTTPS_PROXY or ALL_PROXY must have the form http://host:port. A SOCKS proxy"
        " needs `pip install socksio`."
    )


def _create_ssl_context() -> ssl.SSLContext:
    """Trust the system's CAs, plus SSL_CERT_FILE and SSL_CERT_DIR if set, or else certifi's."""
    certificate_file, certificate_directory = (
        os.environ.get(name) or None for name in ("SSL_CERT_FILE", "SSL_CERT_DIR")
    )
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(
            certificate_file if certificate_file or certificate_directory else certifi.where(),
            certificate_directory,
        )
    except OSError as error:
        raise InputError(f"Cannot load SSL_CERT_FILE ({error}). Point it at a PEM file.") from None
    return context


def _is_certificate_error(error: BaseException | None) -> bool:
    """Search the exception chain by type, since the message differs between platforms."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _sanitize_text(text: str) -> str:
    """Truncate `text` and remove control characters, so that a server cannot control a terminal."""
    return "".join(c if c.isprintable() else " " for c in text[:4000])
