"""What an operator sees: the status, the report and the metrics."""

import csv
import json
import os
import socket
import subprocess
import sys
from html.parser import HTMLParser
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import BIN, SMALL, Lab, cli, cli_json, write_config

from coordinator.cli import views
from coordinator.protocol.config.testbed import Metrics
from coordinator.protocol.wire import commands
from coordinator.report import page as html
from coordinator.report.files import write_csv
from coordinator.report.history import History
from coordinator.service import metrics

HOSTILE = '=1+1 <script>alert("x")</script> & "</pre>'


def page(history, pictures):
    return html.page(History.model_validate(history), pictures)


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.slow
def test_the_report_has_the_ledgers_figures_and_a_receipt_that_verifies(lab, tmp_path):
    lab.delete("client", "node-1")
    lab.settle()
    receipt, config = lab.receipt(), lab.folder / "testbed.yaml"
    files = "--out", tmp_path / "page.html", "--csv", tmp_path / "points.csv"
    cli_json("mute", "report", *files, "-c", config)
    rows = list(csv.DictReader((tmp_path / "points.csv").open(encoding="utf-8-sig")))

    def values(figure):
        return [float(row["value"]) for row in rows if row["figure"] == figure]

    assert values("gamma") == lab.ledger.requests()[0].gamma
    assert values("fsr") == [receipt["fsr"]["before"], receipt["fsr"]["after"]]
    assert values("success_rate")[-1] == lab.ledger.last_rollouts().rate
    assert [int(row["round"]) for row in rows if row["figure"] == "sr"] == [4, lab.ledger.round]
    parsed = Parsed((tmp_path / "page.html").read_text())
    assert [each.get("class") for _, each in parsed.tags].count("mark") == 4
    assert not any("href" in each or "src" in each for _, each in parsed.tags)
    [signed] = [text for text in parsed.texts if '"signature"' in text]
    (tmp_path / "receipt.json").write_text(signed)
    assert (
        "ledger" in cli_json("mute", "verify", tmp_path / "receipt.json", "-c", config)["checked"]
    )

    history = json.loads(json.dumps(lab.command(commands.GetHistory())))
    [request] = history["requests"]
    shares = request["influence"]
    assert shares["node-1"] == pytest.approx(1)
    assert 0 < shares["node-2"] < lab.testbed.deletion.eta
    request["receipt"] |= {"targets": [HOSTILE], "reasons": [HOSTILE], "operator": HOSTILE}
    history["status"]["nodes"][0]["problem"] = HOSTILE
    hostile = Parsed(page(history, {HOSTILE: b""}))
    assert "script" not in [tag for tag, _ in hostile.tags]
    assert sum(HOSTILE in text for text in hostile.texts) == 5
    write_csv(tmp_path / "points.csv", History.model_validate(history))
    cells = {c for row in csv.reader((tmp_path / "points.csv").open()) for c in row}
    assert [cell for cell in cells if "script" in cell] == [f"client {HOSTILE}"]


def test_a_testbed_that_has_done_nothing_has_a_report(tmp_path):
    history = Lab.create(tmp_path, nodes=[{"name": "a"}]).command(commands.GetHistory())
    assert page(history, {}).count("Nothing has been measured yet.") == 4


def test_requests_from_before_the_first_adapter_have_a_report_and_share_a_mark(tmp_path):
    lab = Lab.create(tmp_path)
    lab.command(commands.SetPaused(paused=True))
    lab.delete("client", "node-2")
    lab.delete("client", "node-3")
    lab.settle()
    history = lab.command(commands.GetHistory())
    assert (history["versions"], history["requests"][0]["gamma"]) == ([], [0])
    assert [text for text in Parsed(page(history, {})).texts if text[0] == "#"] == ["#1-2"] * 4


def test_the_page_says_what_holds_a_request_up_and_what_to_do(lab):
    lab.delete("client", "node-1")
    history = lab.command(commands.GetHistory())
    history["status"] |= {"problem": "A file is damaged.", "quorum": 3}
    history["requests"][0]["receipt"] |= {"setbacks": ["It came back."], "next": "delete it"}
    assert {
        "pending (seal)",
        "A file is damaged.",
        "Rounds wait for a quorum of 3 nodes.",
        "Erased again. It came back.",
        "delete it",
        "owed",
    } <= set(Parsed(page(history, {})).texts)


@pytest.mark.slow
def test_each_request_has_the_influence_of_its_own_time_from_one_pass(lab, monkeypatch):
    lab.delete("client", "node-1")
    lab.settle()
    [first] = lab.command(commands.GetHistory())["requests"]
    lab.delete("client", "node-2")
    lab.advance_to("baseline")
    passes = iter([lab.ledger.steps()])
    monkeypatch.setattr(lab.ledger, "steps", lambda: next(passes))
    earlier, later = (each["influence"] for each in lab.command(commands.GetHistory())["requests"])
    assert earlier == first["influence"]
    assert later["node-2"] == pytest.approx(1)


def test_a_node_with_another_config_shows_drift(lab, capsys):
    write_config(lab.folder, training=SMALL["training"] | {"steps": 5})
    lab.transport.agents["node-2"] = Lab(lab.folder).agents["node-2"]
    status = lab.command(commands.GetStatus())
    assert [node["drift"] for node in status["nodes"]] == [[], ["config"], []]
    views.status(lab.client.status())
    assert "node-2 has another config than the coordinator." in capsys.readouterr().out


def test_metrics_follow_the_status_and_a_taken_port_is_no_fault(lab, caplog):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        config = Metrics(port=probe.getsockname()[1])
    lab.unplug("node-3")
    lab.ledger.save_retired({"node-3": "me"})
    with metrics.serving(config, lab.client.status), metrics.serving(config, dict):
        answer = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{config.port}/metrics")
        families = text_string_to_metric_families(answer.read().decode())
    found = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert found["mute_round",] == 4
    assert [found["mute_node_online", node] for node in lab.testbed.node_names] == [1, 1, 0]
    assert [found["mute_node_left", node] for node in lab.testbed.node_names] == [0, 0, 1]
    active = lab.store("node-1").counts()["active"]
    assert found["mute_node_trajectories", "node-1", "active"] == active
    assert ("mute_node_last_contact_seconds", "node-3") not in found
    assert [found.get(("mute_node_drift", node)) for node in lab.testbed.node_names] == [0, 0, None]
    assert "No metrics on 127.0.0.1" in caplog.text


def test_a_mistyped_host_costs_only_the_metrics(caplog):
    with metrics.serving(Metrics(host="127.0..1"), dict):
        assert "No metrics on 127.0..1" in caplog.text


def test_status_says_that_the_coordinator_has_stopped(lab):
    done = cli("mute", "status", cwd=lab.folder)
    assert ("round 4" in done.stdout, "not running" in done.stderr) == (True, True)


def test_a_watch_outlasts_a_coordinator_that_is_away(tmp_path):
    command = [BIN / "mute", "status", "--watch", "-c", write_config(tmp_path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        frames = [watch.stdout.readline() for _ in range(2)]
        watch.kill()
    assert all("The coordinator is not running" in frame for frame in frames)


def test_help_loads_none_of_the_slow_libraries():
    slow = "{'numpy', 'pydantic', 'rich', 'paho', 'cryptography'}"
    program = f"import sys, coordinator.cli; print({slow} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_the_journal_gets_priorities_and_no_second_time_stamp(tmp_path):
    program = (
        "import logging; from coordinator.protocol.host.commandline import become_service\n"
        "become_service(); logging.getLogger('coordinator').warning('one\\ntwo')"
    )
    with (tmp_path / "journal").open("w") as journal:
        found = os.fstat(journal.fileno())
        environment = os.environ | {"JOURNAL_STREAM": f"{found.st_dev}:{found.st_ino}"}
        subprocess.run([sys.executable, "-c", program], stderr=journal, env=environment, check=True)
    assert (tmp_path / "journal").read_text() == "<4>one\n<4>two\n"
