"""The only process that imports jtop. It prints a line of JSON for each fresh sample.

jtop is AGPL, changes how multiprocessing starts processes, and cannot reconnect. So this runs
apart from the agent, and exits at the first trouble, or when the agent's end of stdin closes.
"""

import json
import os
import sys
import threading
import time
from typing import Any


def _rails_w(power: dict[str, Any]) -> dict[str, float]:
    rails = dict(power.get("rail", {}))
    # jtop moves an input rail to `tot`. A `tot` with no name is its own sum, which is not used.
    if name := power.get("tot", {}).get("name"):
        rails[name] = power["tot"]
    return {name: rail["power"] / 1000 for name, rail in rails.items() if rail["online"]}


def _zones_c(temperature: dict[str, Any]) -> dict[str, float]:
    """The module's thermal zones. jtop also lists other devices, as in `nvme Composite`."""
    return {name: zone["temp"] for name, zone in temperature.items() if " " not in name}


def _relay(period_s: float) -> None:
    from jtop import jtop

    with jtop(interval=period_s) as client:
        # A stalled service repeats its last sample, so only a change of uptime counts as one.
        uptime, due = client.uptime, 0.0
        while client.ok():
            # Another client may have set a shorter interval.
            if client.uptime != uptime and time.monotonic() >= due:
                due = time.monotonic() + 0.75 * period_s
                _print(rails_w=_rails_w(client.power), zones_c=_zones_c(client.temperature))
            uptime = client.uptime


def _print(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        _relay(float(sys.argv[1]))
        _print(error="its service stopped sending samples")
    except ModuleNotFoundError as error:
        _print(error=f"{error}; run: pip install --only-binary :all: 'jetson-stats<7.3'")
    except Exception as error:
        _print(error=(str(error) or type(error).__name__).split(". Please")[0].splitlines()[0])
    finally:
        # jtop's own exit handlers would wait on a frozen service.
        os._exit(1)


if __name__ == "__main__":
    main()
