"""The only way out for the programs under test: an HTTPS proxy that knows a few test names.

Many resolvers do not know that names under .localhost are loopback, so the gateway resolves them.
It refuses every other host, which keeps a wrong default from reaching Azure.
"""

import select
import socket
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LOOPBACK = "127.0.0.1"


@dataclass
class Gateway:
    url: str = ""
    tunnelled: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)


@contextmanager
def gateway(names: Collection[str], port: int) -> Iterator[Gateway]:
    """Tunnels each of `names` at `port` to the same port on loopback."""
    record = Gateway()

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self) -> None:
            if self.path not in [f"{name}:{port}" for name in names]:
                record.refused.append(self.path)
                self.send_error(403)
                return
            record.tunnelled.append(self.path)
            with suppress(OSError), socket.create_connection((LOOPBACK, port)) as server:
                self.send_response(200)
                self.end_headers()
                _relay(self.connection, server)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as listener:
        record.url = f"http://{LOOPBACK}:{listener.server_port}"
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield record
        finally:
            listener.shutdown()


def _relay(client: socket.socket, server: socket.socket) -> None:
    other = {client: server, server: client}
    while True:
        for source in select.select(list(other), [], [])[0]:
            if not (data := source.recv(65536)):
                return
            other[source].sendall(data)
