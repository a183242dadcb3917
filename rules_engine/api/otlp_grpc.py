"""The OTLP/gRPC receiver. Messages stay bytes, so they get the same decoder and limits as over HTTP."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import grpc

from rules_engine.api.access import NEEDS_KEY, Access
from rules_engine.api.otlp_http import NOT_STORED
from rules_engine.errors import Invalid, SpanjudgeError, TooLarge
from rules_engine.pipeline.ingest import Ingest
from rules_engine.spans.compression import MAX_BODY_BYTES
from rules_engine.spans.otlp import logs_response, trace_response

log = logging.getLogger(__name__)

_SERVICE = "opentelemetry.proto.collector.{}.v1.{}Service"
_CODES = {Invalid: grpc.StatusCode.INVALID_ARGUMENT, TooLarge: grpc.StatusCode.RESOURCE_EXHAUSTED}
_GRACE_SECONDS = 5


@asynccontextmanager
async def serving_grpc(ingest: Ingest, access: Access, address: str) -> AsyncIterator[int]:
    """Gives the port. Raises `Invalid` if it cannot be had."""

    async def traces(body: bytes) -> bytes:
        return trace_response(await ingest.traces(body, "protobuf"), "protobuf")

    async def logs(body: bytes) -> bytes:
        return logs_response(await ingest.logs(body, "protobuf"), "protobuf")

    def service(signal: str, export: Callable[[bytes], Awaitable[bytes]]) -> grpc.GenericRpcHandler:
        async def handle(body: bytes, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
            metadata = {
                key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)
            }
            if not access.allows(metadata, telemetry=True):
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, NEEDS_KEY)
            try:
                with ingest.holding() as claim:
                    claim(len(body))
                    return await export(body)
            except SpanjudgeError as error:
                await context.abort(_CODES.get(type(error), grpc.StatusCode.UNAVAILABLE), str(error))
            except Exception:
                log.exception("An export request could not be stored")
                await context.abort(grpc.StatusCode.UNAVAILABLE, NOT_STORED)

        name = _SERVICE.format(signal, signal.title())
        return grpc.method_handlers_generic_handler(
            name, {"Export": grpc.unary_unary_rpc_method_handler(handle)}
        )

    # By default gRPC shares a port that is taken, and the two servers then split the traffic unawares.
    options = [("grpc.max_receive_message_length", MAX_BODY_BYTES), ("grpc.so_reuseport", 0)]
    server = grpc.aio.server(handlers=[service("trace", traces), service("logs", logs)], options=options)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise Invalid(
            "--grpc-port", f"cannot listen on {address}", "Choose another port, or 0 for no gRPC."
        ) from None
    await server.start()
    try:
        yield port
    finally:
        await server.stop(_GRACE_SECONDS)
