from fpga_rcnn.datasets.names import match_names


def test_cocos_names_match_vocs():
    coco = ["airplane", "motorcycle", "couch", "tv", "dining table", "potted plant", "person"]
    voc = ["aeroplane", "motorbike", "sofa", "tvmonitor", "diningtable", "pottedplant", "Person"]
    assert match_names([*coco, "truck"], [*voc, "car"]) == dict(zip(coco, voc, strict=True))


def test_an_exact_name_comes_before_a_synonym_and_none_is_used_twice():
    assert match_names(["couch", "sofa"], ["sofa"]) == {"sofa": "sofa"}
    assert match_names(["A-", "B"], ["A", "b", "B"]) == {"B": "B"}
