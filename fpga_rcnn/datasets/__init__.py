"""Data sets in VOC, COCO and YOLO layout."""
