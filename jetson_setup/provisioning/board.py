"""What provisioning asks of a Jetson itself."""

from coordinator.protocol.config.testbed import Node
from coordinator.protocol.errors import MuteError, unknown
from coordinator.protocol.host import jetson
from jetson_setup.provisioning.machine import Machine


def identify(machine: Machine, node: Node) -> None:
    """Before anything is installed: another board's or JetPack's wheels would import, and fail."""
    l4t = jetson.l4t_version(machine.ask(f"cat {jetson.RELEASE_FILE}") or "")
    if l4t is None:
        raise MuteError(f"{node.host} does not run Jetson Linux. Flash it, or remove its `board`.")
    model = machine.ask(f"tr -d '\\0' <{jetson.MODEL_FILE}") or ""
    # Another maker's carrier board may not name its module. The doctor warns of that.
    if jetson.board_of(model) not in (None, node.board):
        raise MuteError(f"{node.host} is {model}, and the config says {node.board}.")
    if jetson.jetpack_of(l4t) != jetson.jetpack_series(node.jetpack or ""):
        raise MuteError(
            f"{node.host} runs Jetson Linux {l4t}, which is not JetPack {node.jetpack}'s. "
            "Flash it, or correct `jetpack`."
        )


def set_power_mode(machine: Machine, written: str) -> None:
    """It is read back, since nvpmodel does not fail when a mode needs a reboot."""
    wanted = jetson.mode_name(written)
    if _power_mode(machine) == wanted:
        return
    conf = machine.run(f"cat {jetson.POWER_MODES_FILE}", "This machine has no power modes")
    if wanted not in (modes := jetson.power_modes(conf)):
        raise unknown("power mode", wanted, modes)
    machine.changing(f"set the power mode {wanted}")
    machine.ask(f"echo no | nvpmodel -m {modes[wanted]}")
    if (found := _power_mode(machine)) != wanted:
        raise MuteError(
            f"The power mode is still {found}, so {wanted} may need a reboot. On the board, run "
            f"`sudo nvpmodel -m {modes[wanted]}` and let it reboot. Then provision again."
        )


def _power_mode(machine: Machine) -> str | None:
    return jetson.power_mode(machine.ask("nvpmodel -q") or "")
