import json
import shutil

import pytest

from fpga_rcnn.cli import main
from fpga_rcnn.images.reading import sample_photo
from tests.labelled import voc_object, write, write_voc


def test_a_known_class_is_found_and_an_unknown_one_scores_nothing(tmp_path, capsys):
    shutil.copy(sample_photo(), tmp_path / "a.png")
    objects = voc_object("Person", (20, 15, 365, 512)) + voc_object("头盔", (280, 345, 505, 512))
    write(tmp_path / "a.xml", f"<annotation>{objects}</annotation>")
    assert main(["eval", str(tmp_path), "--json", "--out", str(tmp_path / "plots")]) == 0
    out, err = capsys.readouterr()
    results = json.loads(out)
    assert (results["voc07_map"], results["coco"]["AP50"]) == pytest.approx((50, 50))
    assert results["classes"]["头盔"]["AP50"] == 0
    assert "does not detect 头盔" in err and "person as Person" in err
    assert {x.name for x in tmp_path.glob("plots/*")} == {"precision-recall.png", "mistakes.jpg"}


def test_a_model_with_none_of_the_classes_is_refused(tmp_path, capsys):
    write_voc(tmp_path, "a")
    assert main(["eval", str(tmp_path)]) == 1
    assert "give --model" in capsys.readouterr().err
