"""Downloads, from a hub of the test's own on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from checkpoints import MINIVLA_WEIGHTS, VQ_FOLDER, write_minivla, write_pi0
from huggingface_hub import constants

from models.checkpoint import Source
from models.errors import ModelError
from models.hub import Files
from models.minivla import published as minivla
from models.pi0 import published as pi0

COMMIT = "c0ffee00" * 5


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path).removeprefix("/api/models")
        match = re.fullmatch(r"/([^/]+/[^/]+)/(resolve|tree)/([^/]+)/?(.*)", path)
        if not match:
            return self.answer(404)
        repository, verb, revision, name = match.groups()
        folder = self.server.models.get(repository, (401, "RepoNotFound"))
        if isinstance(folder, tuple):
            return self.answer(folder[0], {"X-Error-Code": folder[1]})
        if revision not in ("main", "v1", COMMIT):
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if verb == "tree":
            names = [str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()]
            tree = [{"type": "file", "path": name, "size": 1, "oid": COMMIT} for name in names]
            return self.answer(200, body=json.dumps(tree).encode())
        if not (folder / name).is_file():
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        body = (folder / name).read_bytes()
        if self.command == "GET":
            self.server.downloads.append((name, revision))
        etag = f'"{hashlib.sha256(body).hexdigest()}"'
        return self.answer(200, {"ETag": etag, "X-Repo-Commit": COMMIT}, body)

    do_HEAD = do_GET

    def answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.models, server.downloads = {}, []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    # The client has read HF_ENDPOINT and the rest into these by now.
    endpoint = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("time.sleep", lambda _: None)  # The client waits between its retries.
    yield server
    stop(server)


def stop(server):
    server.shutdown()
    server.server_close()


def test_minivla_downloads_what_it_needs_once_and_then_does_without_the_hub(hub, tmp_path):
    local = write_minivla(tmp_path, vq=True)
    for other in ("step-99000-epoch-44-loss=0.1.pt", "step-122500-optimizer.pt"):
        (local.checkpoint / "checkpoints" / other).write_bytes(b"not wanted")
    hub.models = {
        minivla.CHECKPOINT: local.checkpoint,
        minivla.TOKENIZER: local.tokenizer,
        minivla.VQ: local.vq,
    }
    files = minivla.read(Source())[2]
    assert [f.read_bytes() for f in files] == [f.read_bytes() for f in minivla.read(local)[2]]
    assert minivla.read(Source())[2] == files
    assert [name for name, _ in hub.downloads] == [
        "config.json",
        "dataset_statistics.json",
        "tokenizer.json",
        f"{VQ_FOLDER}/config.json",
        f"{VQ_FOLDER}/checkpoints/model.pt",
        MINIVLA_WEIGHTS,
    ]
    stop(hub)
    assert minivla.read(Source())[2] == files


def test_a_gated_tokenizer_stops_pi0_before_its_weights_are_downloaded(hub, tmp_path):
    local = write_pi0(tmp_path)
    hub.models = {"lab/pi0": local.checkpoint, pi0.TOKENIZER: (403, "GatedRepo")}
    advice = rf"gated. Accept its terms at \S+/{pi0.TOKENIZER}.*hf auth login.*set model.tokenizer"
    with pytest.raises(ModelError, match=advice):
        pi0.read(Source("lab/pi0"))
    assert "model.safetensors" not in dict(hub.downloads)
    files = pi0.read(Source("lab/pi0", local.tokenizer))[2]
    assert [file.name for file in files] == [file.name for file in pi0.read(local)[2]]
    stop(hub)
    assert pi0.read(Source("lab/pi0", local.tokenizer))[2] == files


def test_later_files_come_from_the_commit_of_the_first(hub, tmp_path):
    hub.models = {"lab/model": write_pi0(tmp_path).checkpoint}
    files = Files("lab/model@v1", "model.checkpoint")
    files.get("config.json")
    files.get("model.safetensors")
    assert hub.downloads[-1] == ("model.safetensors", COMMIT)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("lab/typo", "no such model. Check the name"),
        ("lab/empty", "has no config.json"),
        ("lab/empty@v2", "no such revision"),
        ("lab/blocked", "HTTP 403. Check any proxy"),
        ("lab/down", "HTTP 503. Try later"),
        ("runs/my run/final", "not a hub name"),
    ],
)
def test_a_refusal_says_what_to_do(hub, tmp_path, name, advice):
    hub.models = {"lab/empty": tmp_path, "lab/blocked": (403, ""), "lab/down": (503, "")}
    with pytest.raises(ModelError, match=advice) as raised:
        Files(name, "model.checkpoint").get("config.json")
    assert f"{name} (model.checkpoint)" in str(raised.value)


def test_no_network_is_told_from_offline_mode(hub, monkeypatch):
    stop(hub)
    with pytest.raises(ModelError, match=r"out of reach.*set model\.vq to a folder"):
        Files("lab/model", "model.vq").get("config.json")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE is set"):
        Files("lab/model", "model.vq").get("config.json")
