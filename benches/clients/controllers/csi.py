"""Just enough protobuf, gRPC and HTTP/2 to call a CSI driver's controller on its socket."""

import socket
import struct
from pathlib import Path

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RESET, SETTINGS = 0, 1, 3, 4
END_STREAM = ACK = 1
END_HEADERS = 4
# The timeout that the driver's manifests give csi-attacher.
PATIENCE_SECONDS = 1200


def publish(path: Path, volume: str, node: str) -> bool:
    single_node_writer = b"\x08\x01"
    mounted = _field(2, b"") + _field(3, single_node_writer)
    request = _field(1, volume.encode()) + _field(2, node.encode()) + _field(3, mounted)
    return _succeeds(path, "ControllerPublishVolume", request)


def unpublish(path: Path, volume: str, node: str) -> bool:
    request = _field(1, volume.encode()) + _field(2, node.encode())
    return _succeeds(path, "ControllerUnpublishVolume", request)


def _succeeds(path: Path, method: str, request: bytes) -> bool:
    """A call that fails is answered with headers alone, so they need no decoding."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": f"/csi.v1.Controller/{method}",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "grpc-timeout": f"{PATIENCE_SECONDS}S",
    }
    literals = b"".join(b"\0" + _sized(k.encode()) + _sized(v.encode()) for k, v in headers.items())
    message = struct.pack(">BI", 0, len(request)) + request
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answer:
        connection.connect(str(path))
        connection.sendall(PREFACE + _frame(SETTINGS, 0, 0, b""))
        connection.sendall(_frame(HEADERS, END_HEADERS, 1, literals))
        connection.sendall(_frame(DATA, END_STREAM, 1, message))
        while len(head := answer.read(9)) == 9:
            answer.read(int.from_bytes(head[:3]))
            kind, flags = head[3:5]
            if kind == DATA:
                return True
            if kind == RESET or (kind == HEADERS and flags & END_STREAM):
                break
            if kind == SETTINGS and not flags & ACK:
                connection.sendall(_frame(SETTINGS, ACK, 0, b""))
    return False


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def _field(number: int, value: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _sized(value)


def _sized(value: bytes) -> bytes:
    """With protobuf's length before it, which below 127 is HPACK's too."""
    prefix, length = b"", len(value)
    while length > 0x7F:
        prefix += bytes([length & 0x7F | 0x80])
        length >>= 7
    return prefix + bytes([length]) + value
