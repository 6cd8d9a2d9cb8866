"""Just enough of an HTTP server, with room to misbehave."""

import asyncio
import re

import httptools
import orjson


class Connection(asyncio.Protocol):
    """Hands each request to the first route whose pattern matches the whole of its path."""

    def __init__(self, routes):
        self.routes = routes
        self.parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_message_begin(self):
        self.url, self.headers, self.chunks = b"", [], []

    def on_url(self, url):
        self.url += url

    def on_header(self, name, value):
        self.headers.append((name, value))

    def on_body(self, chunk):
        self.chunks.append(chunk)

    def on_message_complete(self):
        request = Request(self)
        for pattern, handle in self.routes.items():
            if found := re.fullmatch(pattern, request.path):
                handle(request, *found.groups())
                return
        request.send(404, {"error": {"message": "no such route"}})


class Request:
    def __init__(self, connection):
        self.path = connection.url.partition(b"?")[0].decode()
        self.body = b"".join(connection.chunks)
        self.connection = connection
        self._headers = connection.headers
        self._transport = connection.transport
        self._keep_alive = connection.parser.should_keep_alive()

    @property
    def headers(self):
        return {name.decode().lower(): value.decode() for name, value in self._headers}

    def send(self, status, payload, headers=""):
        """Reply with bytes as they are, or with anything else as JSON."""
        if not isinstance(payload, bytes):
            payload = orjson.dumps(payload, option=orjson.OPT_NON_STR_KEYS)
        kind = "text/html" if payload.startswith(b"<") else "application/json"
        head = f"HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\ncontent-length: {len(payload)}\r\n"
        if not self._transport.is_closing():
            self._transport.write(f"{head}{headers}\r\n".encode() + payload)
        if not self._keep_alive:
            self._transport.close()

    def reset(self):
        self._transport.abort()

    def drip(self, data=b"HTTP/1.1 200 X\r\ncontent-length: 9999\r\n\r\n"):
        """Send a body too slowly to finish, yet often enough to defeat a read timeout."""
        if not self._transport.is_closing():
            self._transport.write(data)
            asyncio.get_running_loop().call_later(0.2, self.drip, b" ")
