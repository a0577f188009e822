"""CARLA's transport: msgpack-rpc on one port, and length-prefixed streams on another."""

import socket
import struct
import threading
from collections import defaultdict
from contextlib import suppress

import msgpack


class Bare(list):
    """A result that is sent without the usual wrapping."""


class Wire:
    def __init__(self, answer):
        self._answer, self._sockets = answer, []
        self._sending = threading.Lock()
        self.subscribers = defaultdict(list)
        self.port = self._listen(self._serve_calls)
        self._stream_port = self._listen(self._serve_stream)
        self.closed = threading.Event()

    def token(self, stream):
        return struct.pack("<IHBB16x", stream, self._stream_port, 1, 0)  # TCP, on the same host

    def send(self, stream, message):
        with self._sending:
            for subscriber in list(self.subscribers[stream]):
                try:
                    subscriber.sendall(struct.pack("<I", len(message)) + message)
                except OSError:
                    self.subscribers[stream].remove(subscriber)

    def close(self):
        self.closed.set()
        for connection in self._sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def _listen(self, serve):
        def accept():
            with suppress(OSError):
                while True:
                    connection, _ = listener.accept()
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(connection)
                    threading.Thread(target=serve, args=[connection], daemon=True).start()

        listener = socket.create_server(("127.0.0.1", 0))
        self._sockets.append(listener)
        threading.Thread(target=accept, daemon=True).start()
        return listener.getsockname()[1]

    def _serve_stream(self, connection):
        with suppress(OSError, struct.error):
            (stream,) = struct.unpack("<I", connection.recv(4, socket.MSG_WAITALL))
            self.subscribers[stream].append(connection)

    def _serve_calls(self, connection):
        unpacker = msgpack.Unpacker()
        with suppress(OSError):
            while data := connection.recv(1 << 16):
                unpacker.feed(data)
                for kind, *call_id, method, (_, *arguments) in unpacker:
                    try:
                        result = self._answer(method, arguments)
                        if not isinstance(result, Bare):
                            result = [[False]] if result is None else [[1, result]]
                        reply = [1, *call_id, None, result]
                    except Exception as error:
                        reply = [1, *call_id, f"{method}: {error!r}", None]
                    if kind == 0:  # 2 asks for no reply
                        connection.sendall(msgpack.packb(reply))
