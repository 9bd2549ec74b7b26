"""Models by name, through Hugging Face's own client and a hub that the tests serve on the loopback interface."""

import functools
import hashlib
import http.server
import json
import shutil
import threading
import urllib.parse

import numpy as np
import pytest

import tilewright as tw
from gguf_files import convert
from models import TOKENS, add_tokenizer, edit_json, load_tensors, logits_of, random_model, refused, save_tensors, twm
from reference import error
from tilewright.__main__ import main

huggingface_hub = pytest.importorskip("huggingface_hub")
NAME = "owner/model"


def sha1(data):
    return hashlib.sha1(data).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    """Each folder under the server's root is a branch of NAME."""

    def do_GET(self):
        path = urllib.parse.unquote(urllib.parse.urlparse(self.path).path).removeprefix("/api/models")
        kind, revision, name = [*path.removeprefix(f"/{NAME}/").split("/", 2), "", ""][:3]
        commits = {sha1(branch.name.encode()): branch for branch in self.server.root.iterdir()}
        commit = revision if revision in commits else sha1(revision.encode())
        status, body = 200, b""
        if commit not in commits or (kind == "resolve" and not (commits[commit] / name).is_file()):
            status = 404
        elif kind == "resolve":
            body = (commits[commit] / name).read_bytes()
            self.server.fetched.add(name)
        else:
            files = {
                str(p.relative_to(commits[commit])): p.read_bytes() for p in commits[commit].rglob("*") if p.is_file()
            }
            tree = [{"type": "file", "path": at, "size": len(data), "oid": sha1(data)} for at, data in files.items()]
            about = {"id": NAME, "sha": commit, "siblings": [{"rfilename": at} for at in files]}
            body = json.dumps(tree if kind == "tree" else about).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(body), "ETag": sha1(body), "X-Repo-Commit": commit}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        """The tests look at what was fetched instead."""


@pytest.fixture
def hub(tmp_path, rng, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.fetched = tmp_path / "hub", set()
        server.root.mkdir()
        server.main = add_tokenizer(random_model(server.root / "main", rng))
        (server.main / "LICENSE").write_text("terms")
        here = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path / "cache", "token": False}
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(
            huggingface_hub, "snapshot_download", functools.partial(huggingface_hub.snapshot_download, **here)
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_name_fetches_the_weights_only_of_a_model_that_can_run(hub):
    refused("owner/other", "owner/other is no folder, and cannot be fetched from Hugging Face")
    edit_json(hub.main / "config.json", model_type="gemma")
    refused(NAME, "gemma")
    assert "config.json" in hub.fetched and "model.safetensors" not in hub.fetched


@pytest.mark.parametrize("layout", ["single", "index", "other"])
def test_no_other_weights_are_fetched(hub, layout):
    wanted, tensors = logits_of(hub.main, TOKENS), load_tensors(hub.main)
    (hub.main / "checkpoint-9").mkdir()
    others = ["checkpoint-9/model.safetensors", "checkpoint-9/model.safetensors.index.json", "consolidated.safetensors"]
    others += [] if layout == "other" else ["fp32.safetensors"]
    for name in others:
        save_tensors(hub.main / name, tensors)
    if layout != "single":
        (hub.main / "model.safetensors").rename(hub.main / "part[1].safetensors")
    if layout == "index":
        index = {"weight_map": dict.fromkeys(tensors, "part[1].safetensors")}
        (hub.main / "model.safetensors.index.json").write_text(json.dumps(index))
    assert np.array_equal(logits_of(NAME, TOKENS), wanted)
    assert not hub.fetched & {*others, "LICENSE"}


def test_a_revision(hub, rng, tmp_path, capsys):
    other = add_tokenizer(random_model(hub.root / "v2", rng))
    for revision in ("v2", sha1(b"v2")):
        assert np.array_equal(logits_of(twm.Checkpoint(NAME, revision=revision), TOKENS), logits_of(other, TOKENS))
    with pytest.raises(tw.Error, match="cannot be fetched"):
        twm.Checkpoint(NAME, revision="absent")
    (text := tmp_path / "text.txt").write_text("Some words.")
    for flags, same in (([], False), (["--reference-revision=v2"], True)):
        assert main(["eval", NAME, str(text), "--revision=v2", f"--reference={NAME}", "--json", *flags]) == 0
        assert (json.loads(capsys.readouterr().out)["kl_divergence"] == 0) == same


def test_offline_the_files_that_transformers_caches_are_enough(hub, tmp_path, monkeypatch):
    (hub.main / "merges.txt").touch()
    (hub.main / "generation_config.json").write_text("{}")
    huggingface_hub.snapshot_download(NAME, allow_patterns=["config.json", "tokenizer*"])
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    refused(NAME, "the cache has no .safetensors file")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    huggingface_hub.snapshot_download(NAME, allow_patterns=["model.safetensors"])
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert np.array_equal(logits_of(NAME, TOKENS), logits_of(hub.main, TOKENS))
    assert twm.Tokenizer(NAME).chat("a") == twm.Tokenizer(hub.main).chat("a")
    twm.quantize(NAME, tmp_path / "saved")
    assert (tmp_path / "saved/tokenizer.json").exists() and "LICENSE" not in hub.fetched


def test_a_saved_model_keeps_its_licence_and_streams_on_the_way_through_the_hub(hub, tmp_path):
    twm.quantize(NAME, saved := tmp_path / "saved", twm.Recipe(ortho_density=0.01))
    twm.quantize(twm.Checkpoint(NAME).folder, again := tmp_path / "again")  # Its files are links into the cache.
    assert (saved / "LICENSE").read_text() == (again / "LICENSE").read_text() == "terms"
    shutil.copytree(saved, hub.root / "4-bit")
    assert np.array_equal(logits_of(twm.Checkpoint(NAME, revision="4-bit"), TOKENS), logits_of(saved, TOKENS))


def test_a_gguf_file_by_its_name_or_its_type(hub, tmp_path, monkeypatch):
    original = hub.main.rename(tmp_path / "original")
    (hub.main / "F16").mkdir(parents=True)
    wanted = logits_of(convert(original, hub.main / "model-F32.gguf"), TOKENS)
    (hub.main / "mmproj-F32.gguf").touch()
    shutil.copytree(hub.main, hub.root / "alone")
    assert np.array_equal(logits_of(twm.Checkpoint(NAME, revision="alone"), TOKENS), wanted)
    convert(original, hub.main / "F16/model[1]-F16.gguf", matrices="f2", split_max_tensors=12)
    convert(original, hub.main / "model-BF16.gguf")
    refused(NAME, "has 3 GGUF models; name one of these")
    refused(f"{NAME}:Q4_K_M", "has no GGUF models of type Q4_K_M; .*model-F32.gguf")
    refused(f"{NAME}/absent.gguf", "has no file absent.gguf")
    for offline in (False, True):
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)
        assert np.array_equal(logits_of(f"{NAME}/model-F32.gguf", TOKENS), wanted)
        assert error(logits_of(f"{NAME}:f16", TOKENS, dtype="float32"), wanted) < 1e-4
    assert len({path.name for path in (tmp_path / "cache").rglob("*.gguf")}) == 3
