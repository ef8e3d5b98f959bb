import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support import Lab, wait_until

os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".cache")
torch.set_num_threads(1)
# A shell's background job ignores Ctrl-C, and so would every command that a test sends it to.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _journals(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("journals"))


@pytest.fixture(scope="session")
def backups(tmp_path_factory):
    """Of the nodes of `trained_folder`, by the round after which each was taken: 0 and 4."""
    return tmp_path_factory.mktemp("backups")


@pytest.fixture(scope="session")
def trained_folder(tmp_path_factory, backups):
    """Three small nodes after two rounds on demonstrations and two with collection."""
    lab = Lab.create(tmp_path_factory.mktemp("trained"))
    shutil.copytree(lab.folder / "state/nodes", backups / "0")
    lab.run(4)
    shutil.copytree(lab.folder / "state/nodes", backups / "4")
    return lab.folder


@pytest.fixture
def lab(trained_folder, tmp_path):
    return Lab(Path(shutil.copytree(trained_folder, tmp_path / "lab")))


class BrokerProcess:
    def __init__(self, kind, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = probe.getsockname()
        port = self.address[1]
        self.command = [sys.executable, "-m", "coordinator.service.broker", str(port)]
        if kind == "mosquitto":
            program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
            assert program, "Mosquitto is not installed. `make test` installs it."
            folder.mkdir()
            # Persistence is on, as it is in Debian's config, so that tests can search its file.
            (folder / "mosquitto.conf").write_text(
                f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
                "user root\n"
                f"persistence true\npersistence_location {folder}/\nautosave_interval 1\n"
            )
            self.command = [program, "-c", str(folder / "mosquitto.conf")]

    def start(self):
        self.process = subprocess.Popen(self.command)
        wait_until(self._listening)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(self.address) == 0


@pytest.fixture
def start_broker(tmp_path):
    started = []

    def start(kind):
        started.append(BrokerProcess(kind, tmp_path / "mosquitto"))
        started[-1].start()
        return started[-1]

    yield start
    for broker in started:
        broker.stop()
