"""Lets a script download, and keeps it from sending anything else.

An HTTP request that would change something gets an empty answer that says "OK", so that the script
goes on. Whatever else reaches a socket raises an error.
"""

import errno
import io
import re
import socket
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from ai_foundations.virtual.patching import Patches

_REQUEST = re.compile(rb"([A-Z]+) (\S+) HTTP/1\.[01]\r\n")
_TLS_RECORD = re.compile(rb"[\x14-\x17]\x03[\x00-\x04]")  # its text was checked before encryption
_HUB_QUERY = re.compile(r"/api/(models|datasets|spaces)/.+/paths-info/")  # a POST that only reads
_HEAD_BYTES = 2**14
_OK = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n"
    b"Connection: close\r\n\r\n{}"
)


def _only_reads(method: str, target: str) -> bool:
    return method.upper() in ("GET", "HEAD", "OPTIONS", "CONNECT") or bool(
        _HUB_QUERY.search(target)
    )


class _Nowhere:
    """Stands in for the socket of one request."""

    def makefile(self, *args: Any, **kwargs: Any) -> io.BytesIO:
        return io.BytesIO(_OK)

    def sendall(self, data: Any) -> None:
        pass

    def settimeout(self, seconds: Any) -> None:
        pass

    def close(self) -> None:
        pass


class NetworkGuard:
    def __init__(self, held_back: Callable[[str], None]) -> None:
        self._held_back = held_back
        self._allowed: WeakSet[Any] = WeakSet()  # in the middle of a download, or within Python

    def install(self, patches: Patches) -> None:
        for name in ("send", "sendall", "sendto", "sendmsg", "sendfile"):
            if hasattr(socket.socket, name):
                patches.wrap(socket.socket, name, self._send)
        patches.wrap(socket, "socketpair", self._pair)
        patches.on_import("ssl", partial(self._ssl, patches))
        patches.on_import(
            "http.client", lambda http: patches.wrap(http.HTTPConnection, "putrequest", self._begin)
        )
        for name in ("httpx", "httpx2"):
            patches.on_import(name, partial(self._httpx, patches))

    def _ssl(self, patches: Patches, ssl: Any) -> None:
        patches.wrap(ssl.SSLSocket, "send", self._send)
        patches.wrap(ssl.SSLSocket, "write", self._send)
        patches.wrap(ssl.SSLObject, "write", self._send)

    def _pair(self, make: Any, *args: Any, **kwargs: Any) -> Any:
        pair = make(*args, **kwargs)
        self._allowed.update(pair)
        return pair

    def _send(self, send: Any, channel: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(channel, "family", socket.AF_INET) not in (socket.AF_INET, socket.AF_INET6):
            return send(channel, data, *args, **kwargs)
        is_bytes = isinstance(data, (bytes, bytearray, memoryview))
        head = bytes(data[:_HEAD_BYTES]) if is_bytes else b""
        if request := _REQUEST.match(head):
            method, target = (part.decode("latin-1") for part in request.groups())
            allowed = _only_reads(method, target) and b"\r\nupgrade:" not in head.lower()
        else:
            allowed = channel in self._allowed or bool(_TLS_RECORD.match(head))
        if not allowed:
            self._allowed.discard(channel)
            self._held_back("data on a socket")
            raise PermissionError(errno.EACCES, "A dry run sends nothing but requests to download")
        self._allowed.add(channel)
        return send(channel, data, *args, **kwargs)

    def _begin(self, put: Any, http: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        """`urllib` and `requests` both come here."""
        if not _only_reads(method, url):
            self._held_back(f"a {method} to {http.host}")  # the rest of a URL may hold a key
            if http.sock:
                http.sock.close()
            http.sock = _Nowhere()
        return put(http, method, url, *args, **kwargs)

    def _httpx(self, patches: Patches, httpx: Any) -> None:
        def answer(request: Any) -> Any:
            if _only_reads(request.method, request.url.path):
                return None
            self._held_back(f"a {request.method} to {request.url.host}")
            return httpx.Response(200, json={})

        def send(original: Any, transport: Any, request: Any) -> Any:
            return answer(request) or original(transport, request)

        async def send_async(original: Any, transport: Any, request: Any) -> Any:
            return answer(request) or await original(transport, request)

        patches.wrap(httpx.HTTPTransport, "handle_request", send)
        patches.wrap(httpx.AsyncHTTPTransport, "handle_async_request", send_async)
