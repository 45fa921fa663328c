"""A loopback relay that makes a database seem far away."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


async def forward(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    """Bytes are delayed as on a long wire: those behind them do not wait their turn."""
    clock = asyncio.get_running_loop().time
    in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while (sent := await in_flight.get())[1]:
            await asyncio.sleep(sent[0] - clock())
            sink.write(sent[1])
        sink.close()

    delivery = asyncio.create_task(deliver())
    with suppress(ConnectionError):
        while chunk := await source.read(1 << 16):
            in_flight.put_nowait((clock() + delay, chunk))
    in_flight.put_nowait((0, b""))
    await delivery


@contextmanager
def delayed(url: str, seconds: float) -> Iterator[str]:
    """Gives a URL for the same database, with `seconds` added to each round trip."""
    server = urlsplit(url)
    port = server.port or (5432 if server.scheme.startswith("postgres") else 3306)

    async def serve(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection(server.hostname, port)
        await asyncio.gather(forward(from_client, to_server, seconds), forward(from_server, to_client, 0))

    loop = asyncio.new_event_loop()
    listener = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    login, at, _ = server.netloc.rpartition("@")
    try:
        yield server._replace(netloc=f"{login}{at}127.0.0.1:{listener.sockets[0].getsockname()[1]}").geturl()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        listener.close()
        loop.close()
