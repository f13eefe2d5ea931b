"""Bind a socket and run the HTTP server."""

import errno
import ipaddress
import os
import re
import socket
from collections.abc import Callable
from functools import lru_cache

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.serving.app import make_app
from nnfs_cli.utils.errors import InputError, JobError, quote_values

_SHUTDOWN_TIMEOUT_SECONDS = 5  # for requests in progress
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::[0-9]*)?")


def serve_model(
    predictor: Predictor, host: str, port: int, on_ready: Callable[[str], None]
) -> None:
    """Serve until interrupted. Call `on_ready` with the URL when the socket is listening."""
    if not predictor.encoder.accepts_records:
        raise InputError(
            "This model requires images, but `nnet serve` accepts only tabular records. "
            "Use `nnet predict`, or serve the ONNX file that `nnet export` writes."
        )
    with _bind_socket(host, port) as listener:
        address, port = listener.getsockname()[:2]
        app: ASGIApp = make_app(predictor)
        if ipaddress.ip_address(address).is_loopback:
            app = LoopbackHostMiddleware(app, host)
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        on_ready(f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}")
        uvicorn.Server(config).run([listener])


def _bind_socket(host: str, port: int) -> socket.socket:
    """Return a listening socket. Uvicorn would only log a failure to bind, and exit."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if not host:  # "" would bind every interface, and may come from an unset variable
        raise InputError("--host is empty. Set it to a local address, such as 127.0.0.1.")
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise JobError(
                f"Port {port} on {host} is in use. Stop the process bound to it, or change --port."
            ) from None
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such host"
        raise InputError(
            f"Cannot listen on {quote_values([host])}, port {port}: {reason}. --host must be a "
            "local address, and a --port below 1024 may require root privileges."
        ) from None
    # Otherwise each response body waits about 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class LoopbackHostMiddleware:
    """Rejects a foreign Host header, so that DNS rebinding cannot expose a loopback server.

    Starlette's TrustedHostMiddleware cannot match 127.0.0.0/8, and its errors are not JSON.
    """

    def __init__(self, app: ASGIApp, listen_host: str) -> None:
        self.app, self.listen_host = app, listen_host.lower()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for name, value in scope["headers"]:
            if name == b"host" and not _is_allowed_host(value, self.listen_host):
                message = (
                    f"The Host header is {quote_values([value.decode('latin-1')])}, but a server "
                    "on loopback accepts only localhost, 127.0.0.0/8 and [::1]. Use such a host, "
                    "or configure the reverse proxy to send `Host: localhost`."
                )
                return await JSONResponse({"error": message}, 403)(scope, receive, send)
        await self.app(scope, receive, send)


@lru_cache(maxsize=64)
def _is_allowed_host(header: bytes, listen_host: str) -> bool:
    if not (match := _HOST_AND_PORT.fullmatch(header.decode("latin-1").lower())):
        return False
    host = match["ipv6"] or match["name"]
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.removesuffix(".") in ("localhost", listen_host)
