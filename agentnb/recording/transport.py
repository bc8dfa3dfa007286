"""Stands between an HTTP client and its transport, and copies model requests and their responses as they pass."""

from collections.abc import AsyncIterator, Iterator
from functools import cache
from types import ModuleType
from typing import Any

from agentnb.recording.exchange import Exchange, api_at
from agentnb.recording.recorder import Recorder
from agentnb.support.redaction import protect

KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key")


class Tap:
    """A transport, plain or async. `httpx` is the client's own module: the SDKs take clients of two."""

    def __init__(self, transport: Any, recorder: Recorder, httpx: ModuleType) -> None:
        self._transport, self._recorder, self._httpx = transport, recorder, httpx

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def handle_request(self, request: Any) -> Any:
        if not (exchange := self._begin(request)):
            return self._transport.handle_request(request)
        if exchange.replayed:
            return self._replayed(exchange)
        try:
            return self._copied(exchange, self._transport.handle_request(request))
        except BaseException as error:
            self._recorder.end(exchange, error)
            raise

    async def handle_async_request(self, request: Any) -> Any:
        if not (exchange := self._begin(request)):
            return await self._transport.handle_async_request(request)
        if exchange.replayed:
            return self._replayed(exchange)
        try:
            return self._copied(exchange, await self._transport.handle_async_request(request))
        except BaseException as error:
            self._recorder.end(exchange, error)
            raise

    def _begin(self, request: Any) -> Exchange | None:
        is_json = isinstance(request.stream, self._httpx.ByteStream) and request.read().startswith(b"{")
        if request.method != "POST" or not is_json or not (found := api_at(request.url.path)):
            return None
        for name, value in request.headers.raw:
            if name.lower() in KEY_HEADERS:  # so that it is struck if a message or an error quotes it
                protect(value.decode("latin-1").removeprefix("Bearer ") if b"Signature=" not in value else None)
        return self._recorder.begin(*found, str(request.url), request.content)

    def _replayed(self, exchange: Exchange) -> Any:
        assert exchange.replayed
        stream = self._httpx.ByteStream(exchange.replayed.response)
        return self._httpx.Response(200, headers={"content-type": exchange.content_type}, stream=stream)

    def _copied(self, exchange: Exchange, response: Any) -> Any:
        exchange.status, exchange.content_type = response.status_code, response.headers.get("content-type", "")
        if response.is_closed:  # a mock's, or a cache's
            exchange.receive(response.content)
            self._recorder.end(exchange)
        else:
            exchange.content_encoding = response.headers.get("content-encoding", "")
            response.stream = stream_class(self._httpx)(response.stream, exchange, self._recorder)
        return response


class CopiedStream:
    def __init__(self, stream: Any, exchange: Exchange, recorder: Recorder) -> None:
        self._stream, self._exchange, self._recorder = stream, exchange, recorder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._stream:
                self._receive(chunk)
                yield chunk
        except BaseException as error:
            self._recorder.end(self._exchange, error)
            raise
        self._recorder.end(self._exchange)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._stream:
                self._receive(chunk)
                yield chunk
        except BaseException as error:
            self._recorder.end(self._exchange, error)
            raise
        self._recorder.end(self._exchange)

    def close(self) -> None:
        self._leave()
        self._stream.close()

    async def aclose(self) -> None:
        self._leave()
        await self._stream.aclose()

    def _receive(self, chunk: bytes) -> None:
        if self._exchange.receive(chunk):
            self._recorder.end(self._exchange)

    def _leave(self) -> None:
        self._recorder.end(self._exchange, GeneratorExit())


@cache
def stream_class(httpx: ModuleType) -> type[CopiedStream]:
    """Make a `CopiedStream` that this module's clients accept."""
    return type("CopiedStream", (CopiedStream, httpx.SyncByteStream, httpx.AsyncByteStream), {})
