"""Data sets in VOC and COCO layout."""
