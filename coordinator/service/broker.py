"""The embedded broker, amqtt on loopback: `python -m coordinator.service.broker PORT`."""

import asyncio
import contextlib
import logging
import sys

from amqtt.broker import Broker

from coordinator.protocol.host.commandline import become_service, follow_parent
from coordinator.protocol.wire.link import LOOPBACK


async def _serve(port: int) -> None:
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"{LOOPBACK}:{port}"}},
            # Naming the plugins leaves out the default ones, which log packets.
            "plugins": {
                "amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}
            },
        }
    )
    await broker.start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    become_service()
    follow_parent()
    # amqtt logs an error for every check that its port is open.
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_serve(int(sys.argv[1])))
