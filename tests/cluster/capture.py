"""Record what a job's members send each other, at forwarding sockets of the test's own."""

import socket
import struct
import threading
from contextlib import ExitStack, suppress


class Forwarder:
    """Listens at `address` and passes each connection on to `target`, as `docker run -p` does.

    `streams` has the bytes of each connection, in each direction.
    """

    def __init__(self, address, target=None):
        self._listener, self._target = socket.create_server(address), target
        self.address = self._listener.getsockname()
        self.streams = []
        self._sockets = [self._listener]
        threading.Thread(target=self._serve, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    @property
    def n_bytes(self):
        return sum(map(len, self.streams))

    def shows(self, text):
        return any(text in stream for stream in self.streams)

    def is_all_tls(self):
        """Whether there are streams, and each is TLS records from its first byte to its last."""
        return bool(self.streams) and all(map(_is_tls, self.streams))

    def _target_of(self, caller):
        return self._target

    def _serve(self):
        with suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                self._sockets.append(caller)
                threading.Thread(target=self._forward, args=[caller], daemon=True).start()

    def _forward(self, caller):
        with caller, suppress(OSError), socket.create_connection(self._target_of(caller)) as callee:
            self._sockets.append(callee)
            back = threading.Thread(target=self._copy, args=[callee, caller], daemon=True)
            back.start()
            self._copy(caller, callee)
            back.join()

    def _copy(self, source, sink):
        self.streams.append(stream := bytearray())
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                stream += data
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


class Tap(Forwarder):
    """Takes all connections of a job on 127.0.0.1, on any engine.

        with Tap() as tap:
            train(..., coll_cfg=Config(worker_port=tap.worker_port))
        assert tap.is_all_tls() and not tap.shows(b"a secret")

    Each worker calls `worker_port` before it connects, which has it dial through the tap. Only
    the job that has this `worker_port` is affected.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0))

        def worker_port():  # A closure pickles by value, so workers need not import the tests.
            from glassboost.cluster import peers

            dial = getattr(peers._dial, "direct", peers._dial)

            def through_tap(address, peer, network):
                if not (tap := getattr(network.ports, "tap", None)):
                    return dial(address, peer, network)
                link = dial(tap, peer, network)
                link._socket.send(address[1].to_bytes(2))
                return link

            through_tap.direct, peers._dial = dial, through_tap

        worker_port.tap, self.worker_port = self.address, worker_port

    def _target_of(self, caller):
        return "127.0.0.1", int.from_bytes(caller.recv(2, socket.MSG_WAITALL))


def free_ports(count):
    with ExitStack() as held:
        listeners = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def _is_tls(stream):
    start = 0
    while start + 5 <= len(stream):
        kind, major, _, length = struct.unpack_from(">BBBH", stream, start)
        if not (20 <= kind <= 23 and major == 3):
            return False
        start += 5 + length
    return start == len(stream)
