"""A small HTTP/1.1 client, for checks and for what wrk and h2load cannot send."""

import http.client
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from processes import LOOPBACK, BenchError


@dataclass(frozen=True)
class Endpoint:
    port: int
    tls: bool = True
    connect_port: int | None = None
    """A proxy to reach `port` through, with CONNECT."""

    def url(self, path: str) -> str:
        return f"{'https' if self.tls else 'http'}://{LOOPBACK}:{self.port}{path}"


@dataclass(frozen=True)
class Reply:
    headers: http.client.HTTPMessage
    body: bytes


class Client:
    """One connection, opened on first use and again after `close`."""

    def __init__(self, endpoint: Endpoint) -> None:
        port = endpoint.connect_port or endpoint.port
        self._connection = (
            http.client.HTTPSConnection(LOOPBACK, port, timeout=60, context=_tls_context())
            if endpoint.tls
            else http.client.HTTPConnection(LOOPBACK, port, timeout=60)
        )
        if endpoint.connect_port:
            self._connection.set_tunnel(LOOPBACK, endpoint.port)

    def send(self, path: str, headers: Mapping[str, str], put: bytes | None = None) -> Reply:
        """Sends a GET, or a PUT if given a body. Anything but a 200 is an error."""
        try:
            self._connection.request("PUT" if put else "GET", path, put, headers)
            response = self._connection.getresponse()
            body = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise BenchError(f"no answer to {path}: {error!r}") from error
        if response.status != http.HTTPStatus.OK:
            raise BenchError(f"status {response.status} for {path}: {body[:200]!r}")
        return Reply(response.headers, body)

    def close(self) -> None:
        self._connection.close()


@cache
def _tls_context() -> ssl.SSLContext:
    # Like wrk and h2load, it takes any certificate: the server is one this run started.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    # A system's OpenSSL may prefer P-384, which makes a handshake cost five times as much.
    context.set_ecdh_curve("X25519")
    return context
