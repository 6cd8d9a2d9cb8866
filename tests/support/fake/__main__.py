"""`python -m tests.support.fake [PORT]` prints its port, then serves until it is killed."""

import asyncio
import sys

import uvloop

from tests.support.fake import chat, control
from tests.support.fake.model import Model
from tests.support.fake.web import Connection


async def serve(port=0):
    model = Model()
    routes = control.routes(model) | chat.routes(model)
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(routes), "127.0.0.1", port, backlog=8192
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


uvloop.run(serve(*map(int, sys.argv[1:])))
