"""Messages between rendopt and its redner worker: JSON, then raw arrays. Runs on Python 3.8."""

from __future__ import annotations

import json
import socket
import struct
from typing import Any, Callable

import numpy as np

LENGTH = struct.Struct("<Q")


class Wire:
    """`waiting` is called whenever the socket times out, and may raise to give up."""

    def __init__(self, connection: socket.socket, waiting: Callable[[], None] = lambda: None):
        self.connection, self.waiting, self.bytes_sent = connection, waiting, 0

    def send(self, message: dict[str, Any], arrays: dict[str, Any]) -> None:
        listed = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
        header = json.dumps([message, listed]).encode()
        for data in (LENGTH.pack(len(header)) + header, *(a.tobytes() for a in arrays.values())):
            self._transfer(self.connection.send, memoryview(data))
            self.bytes_sent += len(data)

    def receive(self) -> tuple[dict[str, Any], dict[str, Any]]:
        message, listed = json.loads(self._read(*LENGTH.unpack(self._read(LENGTH.size))))
        arrays = {}
        for name, dtype, shape in listed:
            data = self._read(int(np.prod(shape)) * np.dtype(dtype).itemsize)
            arrays[name] = np.frombuffer(data, dtype).reshape(shape)
        return message, arrays

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        self._transfer(self.connection.recv_into, memoryview(data))
        return data

    def _transfer(self, move: Callable[[Any], int], rest: memoryview) -> None:
        while rest:
            try:
                moved = move(rest)
            except socket.timeout:
                self.waiting()
                continue
            if not moved:
                raise EOFError
            rest = rest[moved:]
