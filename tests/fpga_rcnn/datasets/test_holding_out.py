import pytest

from compiler.errors import UserError
from fpga_rcnn.datasets.holding_out import for_scoring, for_training
from fpga_rcnn.datasets.layouts import Layout
from tests.labelled import write, write_voc


def stems(dataset):
    return {sample.image.stem for sample in dataset.samples}


@pytest.mark.parametrize("lists", [(), ("train",), ("train", "val")])
def test_eval_scores_what_train_held_out(tmp_path, lists):
    for number in range(20):
        write_voc(tmp_path, str(number), "rare" if number == 0 else "common")
    for name in lists:
        write(tmp_path / f"{name}.txt", "\n".join(map(str, range(20))))
    layout = Layout(tmp_path)
    training, name, held = for_training(layout, layout.names[0])
    assert (name, len(held.samples), training.classes) == ("held-out", 3, ["common", "rare"])
    assert len(stems(training) | stems(held)) == 20
    assert for_training(layout, layout.names[0])[2] == held
    seen = {sample.fingerprint for sample in training.samples}
    assert for_scoring(layout, None, seen)[1] == held
    assert len(for_scoring(layout, layout.names[0], seen)[1].samples) == 20


def test_a_lone_training_split_is_scored_only_when_named(tmp_path):
    write_voc(tmp_path / "train", "a")
    with pytest.raises(UserError, match="give --split train"):
        for_scoring(Layout(tmp_path), None, ())
    assert stems(for_scoring(Layout(tmp_path), "train", ())[1]) == {"a"}


def test_validation_leaves_out_pictures_that_are_trained_on(tmp_path):
    for stem in "abc":
        write_voc(tmp_path, stem)
    write(tmp_path / "train.txt", "a\nb")
    write(tmp_path / "val.txt", "b\nc")
    training, name, validation = for_training(Layout(tmp_path), "train")
    assert (stems(training), name, stems(validation)) == ({"a", "b"}, "val", {"c"})


def test_a_test_split_with_secret_labels_does_not_stop_training(tmp_path):
    for stem in "abcd":
        write_voc(tmp_path, stem)
    write(tmp_path / "train.txt", "a\nb\nc\nd")
    write(tmp_path / "test.txt", "secret")
    assert for_training(Layout(tmp_path), "train")[1] == "held-out"
