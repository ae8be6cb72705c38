"""A gRPC server, and a client with one check per argument. Messages are plain bytes."""

import queue
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc  # type: ignore[import-untyped]
from grpc_health.v1 import health, health_pb2, health_pb2_grpc  # type: ignore[import-untyped]

PATIENCE = 20
LARGE = bytes(range(256)) * 12_000


def serve() -> None:
    """Prints its port, and runs until it is killed."""
    checks = health.HealthServicer()
    checks.set("api", health_pb2.HealthCheckResponse.SERVING)
    ended = threading.Event()

    def echo(request: bytes, context: grpc.ServicerContext) -> bytes:
        sent = dict(context.invocation_metadata())
        context.set_trailing_metadata([("note-bin", sent.get("note-bin", b""))])
        return request

    def fail(request: bytes, context: grpc.ServicerContext) -> None:
        context.abort(grpc.StatusCode.NOT_FOUND, "no such thing: 100% é")

    def hang(request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        context.add_callback(ended.set)
        yield b"%f" % context.time_remaining()
        ended.wait()

    def stop_serving(request: bytes, context: grpc.ServicerContext) -> bytes:
        checks.set("api", health_pb2.HealthCheckResponse.NOT_SERVING)
        return b""

    unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
    methods = {
        "Echo": unary(echo),
        "Fail": unary(fail),
        "StopServing": unary(stop_serving),
        "HasEnded": unary(lambda request, context: b"%d" % ended.wait(PATIENCE)),
        "Hang": stream(hang),
        "Split": stream(lambda request, context: iter(request.split())),
        "Join": grpc.stream_unary_rpc_method_handler(lambda parts, context: b"".join(parts)),
        "Chat": grpc.stream_stream_rpc_method_handler(lambda messages, context: messages),
    }
    server = grpc.server(ThreadPoolExecutor(8))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", methods)])
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination()


def error_of(call: Callable[[], object]) -> tuple[str, str]:
    try:
        call()
    except grpc.RpcError as error:
        return error.code().name, error.details()
    raise AssertionError("the call succeeded")


def unary(channel: grpc.Channel) -> None:
    for message in [b"", b"small", LARGE]:
        echo = channel.unary_unary("/test/Echo")
        answer, call = echo.with_call(message, metadata=[("note-bin", b"\0\xff")])
        assert answer == message
        assert dict(call.trailing_metadata()) == {"note-bin": b"\0\xff"}


def streaming(channel: grpc.Channel) -> None:
    assert list(channel.unary_stream("/test/Split")(b"a b c")) == [b"a", b"b", b"c"]
    assert channel.stream_unary("/test/Join")(iter([b"a", LARGE, b"b"])) == b"a" + LARGE + b"b"
    outbox: queue.Queue[bytes | None] = queue.Queue()
    answers = channel.stream_stream("/test/Chat")(iter(outbox.get, None))
    for turn in range(100):
        outbox.put(b"%d" % turn)
        assert next(answers) == b"%d" % turn
    outbox.put(None)
    assert list(answers) == []


def statuses(channel: grpc.Channel) -> None:
    fail, missing = channel.unary_unary("/test/Fail"), channel.unary_unary("/test/Missing")
    assert error_of(lambda: fail(b"")) == ("NOT_FOUND", "no such thing: 100% é")
    assert error_of(lambda: missing(b""))[0] == "UNIMPLEMENTED"


def deadline(channel: grpc.Channel) -> None:
    answers = channel.unary_stream("/test/Hang")(b"", timeout=2)
    assert 0 < float(next(answers)) <= 2.1
    assert error_of(lambda: next(answers))[0] == "DEADLINE_EXCEEDED"
    assert channel.unary_unary("/test/HasEnded")(b"") == b"1"


def our_replies(channel: grpc.Channel) -> None:
    unrouted, down = channel.unary_unary("/other/Echo"), channel.unary_unary("/down/Echo")
    assert error_of(lambda: unrouted(b""))[0] == "UNIMPLEMENTED"
    assert error_of(lambda: down(b"")) == ("UNAVAILABLE", "the connection was refused")


def stop_serving(channel: grpc.Channel) -> None:
    channel.unary_unary("/test/StopServing")(b"")


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve()
    else:
        with grpc.insecure_channel(sys.argv[1]) as opened:
            for check in sys.argv[2:]:
                globals()[check](opened)
