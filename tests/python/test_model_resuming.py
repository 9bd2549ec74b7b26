"""An interrupted quantization goes on where it stopped, and one that cannot finish does not start."""

import os
import shutil

import pytest

import tilewright as tw
from families import build
from models import load_tensors, random_model, save_tensors, twm

RECIPE = twm.Recipe(group_size=32, bits=5.3)


@pytest.fixture
def text(rng):
    return rng.integers(160, size=(2, 80))


@pytest.fixture
def original(tmp_path, rng):
    return random_model(tmp_path / "original", rng, num_hidden_layers=3)


def files(folder):
    """A safetensors file has its metadata in any order, so its header is left out."""
    found = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    start = {path: int.from_bytes(data[:8], "little") + 8 for path, data in found.items() if path.suffix != ".json"}
    return {path: data[start.get(path, 0) :] for path, data in found.items()}


def save(original, output, text, recipe=RECIPE):
    return twm._quantize.save(original, output, recipe, text, "cpu", False)


def interrupt(original, output, text, layer, action=None):
    """As that layer starts."""
    run = twm._quantize.LayerQuantizer.run

    def watched(self):
        if self._prefix == f"model.layers.{layer}.":
            if action:
                action()
            raise KeyboardInterrupt
        return run(self)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(twm._quantize.LayerQuantizer, "run", watched)
        save(original, output, text)
    assert not output.exists()


@pytest.mark.parametrize("case", [None, "gpt_oss"])
def test_a_resumed_run_gives_the_same_bytes(tmp_path, original, text, caplog, case):
    if case:
        build(original := tmp_path / case, case, 1, num_hidden_layers=3)
    whole = save(original, tmp_path / "whole", text)
    for layer in (1, 2):
        interrupt(original, tmp_path / "saved", text, layer)
        assert f"keeps the {layer} finished layers" in caplog.text
    (draft,) = tmp_path.glob(".saved.partial-*")
    (draft / "0").write_text("Half a shard, as a crash leaves it.")
    (draft / "layers/next").write_text("Half a layer.")
    assert (whole.resumed_layers, save(original, tmp_path / "saved", text).resumed_layers) == (0, 2)
    assert files(tmp_path / "saved") == files(tmp_path / "whole") and not draft.exists()


def test_another_job_starts_afresh(tmp_path, original, text):
    interrupt(original, saved := tmp_path / "saved", text, 1)
    for own_text, recipe in ((text[::-1], RECIPE), (text, twm.Recipe(group_size=32, bits=5.2))):
        assert save(original, saved, own_text, recipe).resumed_layers == 0
        shutil.rmtree(saved)
    save_tensors(original / "model.safetensors", {name: -t for name, t in load_tensors(original).items()})
    assert save(original, saved, text).resumed_layers == 0


def test_two_runs_do_not_share_a_draft(tmp_path, original, text):
    def second():
        with pytest.raises(tw.Error, match="another run is writing"):
            save(original, tmp_path / "saved", text)

    interrupt(original, tmp_path / "saved", text, 1, second)
    assert save(original, tmp_path / "saved", text).resumed_layers == 1


def test_a_draft_that_is_not_ours_is_left_alone(tmp_path, original, text, monkeypatch):
    interrupt(original, tmp_path / "saved", text, 1)
    (draft,), before = tmp_path.glob(".saved.partial-*"), files(original)
    with monkeypatch.context() as patch, pytest.raises(tw.Error, match="belongs to another user"):
        patch.setattr(os, "geteuid", lambda: draft.stat().st_uid + 1)
        save(original, tmp_path / "saved", text)
    shutil.rmtree(draft)
    draft.symlink_to(original)
    with pytest.raises(tw.Error, match="cannot create a folder"):
        save(original, tmp_path / "saved", text)
    assert files(original) == before


def test_a_small_disk_is_refused_at_the_start(tmp_path, original, text, monkeypatch):
    size, usage = save(original, tmp_path / "whole", text).bytes, shutil.disk_usage(tmp_path)
    interrupt(original, tmp_path / "resumed", text, 2)
    monkeypatch.setattr(twm._quantize.draft, "_SLACK", 20_000)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=size))
        patch.setattr(twm._quantize, "LayerQuantizer", None)
        for name in ("saved", "resumed"):
            with pytest.raises(tw.Error, match=f"needs about .* which has {size:,} free"):
                save(original, tmp_path / name, text)
    assert not list(tmp_path.glob("*saved*"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=int(1.4 * size)))
    assert save(original, tmp_path / "resumed", text).resumed_layers == 2


def test_the_bar_gives_the_time_left(tmp_path, original, text, capsys, monkeypatch):
    bar = twm._progress.tqdm.tqdm
    monkeypatch.setattr(twm._progress.tqdm, "tqdm", lambda *a, **k: bar(*a, **k, mininterval=0))
    twm.quantize(original, tmp_path / "saved", calibration=text, device="cpu", progress=True)
    assert "1/3 [00:" in (shown := capsys.readouterr().err) and "<00:" in shown
