"""The checks that load the model, the acceptance report, and the command."""

import getpass
import json
import os
import socket

import pytest
from support import add_demonstrations, cli, write_config
from typer.testing import CliRunner

from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.storage import exclusive
from edge_runtime.backbone.model import Model
from edge_runtime.cli.commands import app
from edge_runtime.doctor import acceptance, engine, reporting
from edge_runtime.doctor.findings import Patient
from edge_runtime.worlds.tabletop import Tabletop
from models.engines.acceptance import TOLERANCE

NAME = "private-name"


@pytest.fixture
def patient(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(acceptance, "REPEATS", 2)

    def patient(exported=True, world=None, **entry):
        world = {"name": world or "tabletop", "tasks": ["red"]}
        config = write_config(tmp_path, world=world, nodes=[{"name": NAME, **entry}])
        testbed = load_testbed(config)
        if exported:
            model = Model(testbed, NAME, tmp_path)
            model.export(model.export_folder)
        return Patient(testbed, NAME, config)

    return patient


def doctor(*options):
    return CliRunner().invoke(app, ["doctor", "--node", NAME, *options], catch_exceptions=False)


def test_a_missing_export_gets_the_build_fix(patient, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    finding = engine.check(patient(exported=False))
    assert finding.status == "failed"
    assert f"mute-node model build --node {NAME}" in finding.fix
    assert [file.name for file in tmp_path.iterdir()] == ["testbed.yaml"]
    elsewhere = engine.check(patient(exported=False, model={"exported": "copied"}))
    assert elsewhere.status == "failed"
    assert "model export" in elsewhere.fix


def test_an_engine_out_of_tolerance_fails_the_command(patient, monkeypatch):
    patient()
    monkeypatch.setitem(TOLERANCE, "fp32", -1)
    done = doctor()
    assert done.exit_code == 1
    [line] = [line for line in done.stdout.splitlines() if line.startswith("failed")]
    assert "does not reproduce the reference" in line


def test_a_running_agent_is_left_alone(patient):
    node = patient()
    with exclusive(node.folder, "agent"):
        parity, measured = engine.check(node), acceptance.check(node)
    assert (parity.status, measured.status) == ("skipped", "failed")
    assert "agent is running" in parity.found
    assert not (node.folder / "store.sqlite").exists()


def test_int8_without_data_is_a_warning(patient):
    finding = engine.check(patient(exported=False, model={"precision": "int8"}))
    assert finding.status == "warning"
    assert "data import" in finding.fix


def test_root_creates_nothing_in_another_users_state(patient, monkeypatch):
    node = patient()
    node.folder.mkdir(parents=True)
    if os.geteuid() == 0:
        os.chown(node.folder, 12345, 12345)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert engine.check(node).status == "skipped"
    assert not list(node.folder.iterdir())
    reporting.write(node.folder / "report.json", node, {})
    assert (node.folder / "report.json").stat().st_uid == node.folder.stat().st_uid


def test_acceptance_writes_a_report_that_names_nobody(patient, tmp_path):
    power = {"source": "simulated", "sample_period": "0.05 s"}
    patient(host="private.invalid", power=power)
    done = doctor("--acceptance", "--json")
    result = json.loads(done.stdout)
    assert (done.exit_code, result["ok"], result["node"]) == (0, True, NAME)
    assert "Simulated energy, not measured" in result["checks"][-1]["found"]
    assert not (tmp_path / "state").exists()
    text = (tmp_path / "mute-acceptance.json").read_text()
    for private in "private", "/", f'"{getpass.getuser()}"', f'"{socket.gethostname()}"':
        assert private not in text
    checks = json.loads(text)["checks"]
    assert all(0 <= part["error"] < 1e-3 for part in checks["engine"]["parts"].values())
    seconds, energy = checks["acceptance"]["seconds"], checks["acceptance"]["energy"]
    assert seconds.keys() == energy["work"].keys() == {"encode", "act", "step"}
    assert all(0 < each["min"] <= each["median"] <= each["max"] for each in seconds.values())
    assert (energy["simulated"], energy["idle_w"], energy["work"]["act"]["mean_w"]) == (True, 5, 15)


def test_acceptance_never_starts_a_users_world(patient, monkeypatch):
    node = patient(world="edge_runtime.worlds.tabletop:Tabletop")
    assert "data import" in acceptance.check(node).fix
    add_demonstrations(node.testbed, count=3)
    monkeypatch.setattr(Tabletop, "start", lambda *_: pytest.fail("The robot moved."))
    finding = acceptance.check(node)
    assert (finding.status, finding.facts["energy"]) == ("ok", None)


def test_a_report_that_could_not_be_written_is_refused_at_once(patient):
    patient(exported=False)
    with pytest.raises(MuteError, match="Only --acceptance"):
        doctor("--report", "a.json")
    for place in "missing/a.json", ".":
        with pytest.raises(MuteError, match="Cannot write the report"):
            doctor("--acceptance", "--report", place)


def test_a_torch_that_does_not_import_is_a_finding(patient, tmp_path):
    config = patient(exported=False).config
    (tmp_path / "torch.py").write_text("print('noise')\nraise OSError('no libcudss.so.0')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = cli("mute-node", "doctor", "--node", NAME, "-c", config, "--json", env=environment)
    result = json.loads(done.stdout)
    assert (done.returncode, result["ok"]) == (1, False)
    assert "Traceback" not in done.stderr
    assert all(list(check) == ["name", "status", "found", "fix"] for check in result["checks"])
    failed = {c["name"]: c["found"] for c in result["checks"] if c["status"] == "failed"}
    assert failed.keys() == {"versions", "engine"}
    assert "libcudss" in failed["versions"]
