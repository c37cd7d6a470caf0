"""Puts a loopback server far away: python -m benchmarks.distance PORT. Prints the port that it listens on.

Each request waits 50 ms, and eight may wait at once, as on eight connections.
"""

import asyncio
import sys
from contextlib import suppress

DELAY = 0.05
CONNECTIONS = 8


async def _relay(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, line: asyncio.Semaphore | None
) -> None:
    with suppress(ConnectionError, asyncio.IncompleteReadError):
        while data := await (reader.readuntil(b"\r\n\r\n") if line else reader.read(1 << 20)):
            if line:
                async with line:
                    await asyncio.sleep(DELAY)
            writer.write(data)
            await writer.drain()
    writer.close()


async def main(port: int) -> None:
    line = asyncio.Semaphore(CONNECTIONS)

    async def connect(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_relay(from_client, to_server, line), _relay(from_server, to_client, None))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
