from fpga_rcnn.datasets.samples import Annotation, Dataset, Sample
from fpga_rcnn.measuring.metrics import Found
from fpga_rcnn.measuring.mistakes import worst_mistakes

LEFT, RIGHT = (0, 0, 10, 10), (20, 0, 40, 20)


def test_sure_false_boxes_and_plain_misses_come_first():
    sample = Sample(None, [Annotation("a", LEFT), Annotation("b", RIGHT)], (50, 50))
    found = [
        [Found("a", LEFT, 0.9), Found("b", RIGHT, 0.9), Found("a", RIGHT, 0.2)],
        [Found("b", RIGHT, 0.9), Found("a", RIGHT, 0.6)],
        [Found("a", LEFT, 0.9), Found("a", RIGHT, 0.8)],
    ]
    mistakes = worst_mistakes(Dataset(["a", "b"], [sample] * 3), found)
    assert [(x.name, x.score) for x in mistakes] == [
        ("a", 0.8),
        ("b", None),
        ("a", 0.6),
        ("a", None),
    ]
