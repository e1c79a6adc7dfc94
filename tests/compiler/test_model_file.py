import dataclasses
import random
from pathlib import Path

import pytest
import safetensors.torch
import torch

import fpga_rcnn
from compiler import model_file
from compiler.errors import UserError
from compiler.model_file import load_model, save_model
from tests.models import detector

KEPT = Path(__file__).with_name("model_files")
"""A network and a detector in each format, and what the code that wrote them made of an input."""
VERSIONS = range(1, model_file.FORMAT_VERSION + 1)


@pytest.fixture(scope="module")
def graph():
    return fpga_rcnn.compile(*detector()).graph


def test_every_field_survives(graph, tmp_path):
    path = tmp_path / "new folder" / "模型.safetensors"
    save_model(path, graph, {"classes": ["猫"]})
    loaded, details = load_model(path)
    assert details == {"classes": ("猫",)}
    assert (loaded.inputs, loaded.outputs) == (graph.inputs, graph.outputs)
    assert loaded.quantisation == graph.quantisation
    for before, after in zip(graph.ops, loaded.ops, strict=True):
        assert type(after) is type(before)
        for field in dataclasses.fields(before):
            old, new = getattr(before, field.name), getattr(after, field.name)
            assert torch.equal(old, new) if torch.is_tensor(old) else old == new


DAMAGE = {
    "empty": lambda content: b"",
    "cut in the header": lambda content: content[:100],
    "cut in the weights": lambda content: content[:-1],
    "a wrong weight": lambda content: content[:-1] + bytes([content[-1] ^ 1]),
    "a wrong setting": lambda content: content.replace(b'stride\\": 2', b'stride\\": 1', 1),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_is_named(graph, tmp_path, damage):
    path = tmp_path / "model.safetensors"
    save_model(path, graph, {})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=r"model\.safetensors is truncated, damaged"):
        load_model(path)


def test_other_files_are_told_apart(graph, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="no such model file"):
        load_model(tmp_path)
    safetensors.torch.save_file({"weight": torch.ones(1)}, tmp_path / "float")
    with pytest.raises(UserError, match="not a compiled model"):
        load_model(tmp_path / "float")
    with monkeypatch.context() as future:
        future.setattr(model_file, "FORMAT_VERSION", 99)
        save_model(tmp_path / "newer", graph, {})
    with pytest.raises(UserError, match="newer format 99"):
        load_model(tmp_path / "newer")


@pytest.mark.parametrize("device", ["golden", "rtl"])
@pytest.mark.parametrize("version", VERSIONS)
def test_files_of_every_format_give_the_outputs_that_they_always_did(version, device):
    network, detector = (
        fpga_rcnn.load(KEPT / f"{kind}-{version}.safetensors") for kind in ("network", "detector")
    )
    kept = safetensors.torch.load_file(KEPT / f"results-{version}.safetensors")
    outputs = network.run(kept["input"], device).output
    assert all(map(torch.equal, outputs, (kept["map"], kept["scores"])))
    (found,) = detector.run([kept["picture"] / 255], device).output
    assert detector.classes == ["a", "b", "c"] and len(found["boxes"])
    assert all(torch.equal(value, kept[f"found.{key}"]) for key, value in found.items())


@pytest.mark.parametrize("version", VERSIONS)
def test_damage_to_the_header_is_one_line_or_changes_nothing(version, tmp_path):
    source, path = KEPT / f"network-{version}.safetensors", tmp_path / "model"
    content, chance = source.read_bytes(), random.Random(0)
    x = safetensors.torch.load_file(KEPT / f"results-{version}.safetensors")["input"]
    wanted = fpga_rcnn.load(source).run(x, "golden").output
    first = content.index(b'"dtype"') - 20
    changes = [
        (chance.randrange(first, first + 1200), chance.choice(b"019.IUF")) for _ in range(400)
    ]
    changes.append((content.index(b'"I8"') + 1, ord("U")))
    for place, byte in changes:
        path.write_bytes(content[:place] + bytes([byte]) + content[place + 1 :])
        try:
            assert all(map(torch.equal, fpga_rcnn.load(path).run(x, "golden").output, wanted))
        except UserError as error:
            assert "\n" not in str(error)
