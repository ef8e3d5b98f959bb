"""`mute up` and the shell, as real processes on each broker, with every topic overheard."""

import json
import signal

import psutil
import pytest
from support import (
    BIN,
    add_demonstrations,
    alive,
    cli,
    cli_json,
    files_holding,
    refusal,
    traces,
    wait_until,
    write_config,
)

from coordinator.cli.launcher import launch
from coordinator.ledger.ledger import Ledger
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.wire.link import MqttLink, broker_address
from edge_runtime.data.store import Store

pytestmark = pytest.mark.system


@pytest.fixture(params=[pytest.param("embedded", marks=pytest.mark.soak), "mosquitto"])
def config(request, tmp_path, start_broker):
    broker = request.param
    if broker == "mosquitto":
        broker = dict(zip(("host", "port"), start_broker(broker).address, strict=True))
    config = write_config(tmp_path, broker=broker, nodes=[{"name": "node-1"}, {"name": "node-2"}])
    add_demonstrations(load_testbed(config))
    return config


@pytest.fixture
def up(config):
    log = config.with_name("up.log")
    with log.open("w") as stream:
        process = psutil.Popen([BIN / "mute", "up", "-c", config], stderr=stream)
    wait_until(lambda: "is up" in log.read_text() or process.poll() is not None, seconds=300)
    assert process.poll() is None, log.read_text()
    yield process
    if process.poll() is None:
        process.terminate()
        process.wait()


def stored(testbed, node):
    store = Store(testbed.node_dir(node))
    return [store.load(entry) for entry in store.entries()]


@pytest.mark.parametrize("config", ["embedded"], indirect=True)
def test_a_backup_of_a_running_testbed_restores_and_a_person_stays_deleted(config, up):
    testbed, file = load_testbed(config), config.with_name("backup.tar")

    def mute(*arguments):
        return cli_json("mute", *arguments, "-c", config)

    words = "data", "label", "--source", "file", "--person", "P-017", "--node", "node-1"
    assert cli_json("mute-node", *words, "-c", config) == {"labelled": 8}
    mute("run", 2)
    mute("run", 6, "--no-wait")
    mute("backup", file)
    assert "already running" in refusal(cli("mute", "restore", file, "-c", config))
    receipt = mute("delete", "person", "p-017", "--method", "rewind", "--yes", "--wait")
    assert (receipt["state"], len(receipt["backups"])) == ("verified", 1)
    up.terminate()
    up.wait()

    assert mute("restore", file)["missed"] == [1]
    assert files_holding(testbed.state_dir, [b"P-017"])
    with launch(config) as client:
        wait_until(lambda: client.receipt(1).stage == "closed")
        assert (client.receipt(1).state, bool(client.status().restored)) == ("verified", True)
        assert [node.orphaned for node in client.status().nodes] == [0, 0]
    assert Ledger(testbed.coordinator_dir).restored() == {}
    assert files_holding(testbed.state_dir, [b"P-017", b"p-017"]) == []


def test_a_deletion_from_the_shell(config, up):
    testbed, heard = load_testbed(config), []
    tap = MqttLink(broker_address(testbed))
    tap.open(["#"], lambda _, payload: heard.append(payload))
    assert tap.connected.wait(30)

    def mute(*arguments):
        return cli_json("mute", *arguments, "-c", config)

    assert mute("run", 4)["round"] == 4
    doomed, kept = stored(testbed, "node-1"), stored(testbed, "node-2")
    assert "already running" in refusal(cli("mute", "up", "-c", config))
    assert "Unknown task" in refusal(cli("mute", "delete", "task", "x", "--yes", "-c", config))
    plan = mute("delete", "client", "node-1", "--dry-run")["nodes"]["node-1"]
    assert plan["demonstrations"] + plan["collected"] == len(doomed)
    for answer in ("n\n", ""):
        declined = cli("mute", "delete", "client", "node-1", "-c", config, input=answer)
        assert (declined.returncode, "Nothing was deleted" in declined.stderr) == (1, True)
    assert mute("requests") == {"requests": []}

    script = "quarantine task red\nrelease task red\n"
    script += "pause\ndelete client node-1\ny\naudit\nresume\nreceipt --wait\nstatus\n"
    shell = cli("mute", "shell", "-c", config, input=script)
    assert shell.returncode == 0, shell.stderr
    assert "Request 1: FSR" in shell.stdout
    assert ("are quarantined" in shell.stdout, "Predicted:" in shell.stderr) == (True, True)
    receipt = mute("receipt", 1)
    assert receipt["stage"] == "closed"
    assert [node["confirmed"] for node in receipt["nodes"].values()] == [True, True]
    assert 0 < receipt["uplink_bytes"] < sum(n["uplink_bytes"] for n in mute("status")["nodes"])

    tap.close()
    traffic = b"".join(heard)
    adapter = (testbed.coordinator_dir / "adapters" / "000000.safetensors").read_bytes()
    assert adapter[-4096:] in traffic, "the tap hears tensors"
    assert not [needle for each in doomed + kept for needle in traces(each) if needle in traffic]
    # Two trajectories can share a frame, but not a path.
    assert files_holding(config.parent, [n for each in doomed for n in traces(each)[1:]]) == []
    assert len(files_holding(config.parent, traces(kept[0])[1:])) == 1

    children = up.children(recursive=True)
    assert len(children) == (4 if testbed.broker is None else 3)
    up.send_signal(signal.SIGKILL if testbed.broker is None else signal.SIGTERM)
    up.wait()
    wait_until(lambda: not alive(children), seconds=20)
    assert mute("receipt") == receipt
    (saved := config.with_name("receipt.json")).write_text(json.dumps(receipt))
    assert mute("verify", saved)["checked"] == ["signature", "ledger"]
