"""The command line. It imports the checks only when it runs."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.host import commandline
from coordinator.protocol.host.commandline import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    NodeOption,
)


def doctor(
    node: NodeOption,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
    acceptance: Annotated[
        bool,
        typer.Option(
            "--acceptance", help="Also measure time and energy, and write a report. No robot moves."
        ),
    ] = False,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For that report. By default, mute-acceptance.json."),
    ] = None,
) -> None:
    """Check that this machine can be the node, and say how to fix what is wrong."""
    from edge_runtime.doctor import checks, reporting
    from edge_runtime.doctor.findings import Patient

    if report and not acceptance:
        raise MuteError("Only --acceptance writes a report. Add it, or leave --report out.")
    testbed = load_testbed(config)
    patient = Patient(testbed, testbed.node(node).name, config.absolute())
    report = reporting.destination(report) if acceptance else None
    commandline.enter_folder_of(config)
    with redirect_stdout(sys.stderr):  # Simulators and users' worlds print as they load.
        findings = checks.examine(patient, acceptance)
    result = checks.document(node, findings)
    commandline.show(result, as_json, checks.view)
    if report:
        reporting.write(report, patient, findings)
        commandline.say(f"The report is in {report}.")
    raise typer.Exit(0 if result["ok"] else 1)
