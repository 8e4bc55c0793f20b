"""The protocol between rendopt and its redner worker. This module also runs on Python 3.8.

A message is the length of its JSON header, that header, and then the raw bytes of its arrays. The
header lists each array's name, type and shape. Pickles would not do, since the two sides have
different versions of NumPy.
"""

from __future__ import annotations

import json
import socket
import struct
from typing import Any, Callable

import numpy as np

LENGTH = struct.Struct("<Q")


class Wire:
    """One end of a connection. `on_timeout` runs whenever the socket times out, and may raise."""

    def __init__(self, connection: socket.socket, on_timeout: Callable[[], None] = lambda: None):
        self.connection = connection
        self.on_timeout = on_timeout
        self.bytes_sent = 0

    def send(self, message: dict[str, Any], arrays: dict[str, Any]) -> None:
        """Send a dict that JSON can hold, and NumPy arrays by name."""
        listed = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
        header = json.dumps([message, listed]).encode()
        for data in (LENGTH.pack(len(header)) + header, *(a.tobytes() for a in arrays.values())):
            self._transfer(self.connection.send, memoryview(data))
            self.bytes_sent += len(data)

    def receive(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Wait for the next message and its arrays. Raises `EOFError` if the peer is gone."""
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
        """Call the socket's `send` or `recv_into` until all of `rest` has been moved."""
        while rest:
            try:
                moved = move(rest)
            except socket.timeout:
                self.on_timeout()
                continue
            if not moved:
                raise EOFError
            rest = rest[moved:]
