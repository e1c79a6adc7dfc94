"""Lasting ids for the objects in a video, by ByteTrack."""

import itertools
from collections import defaultdict
from functools import partial

import numpy as np
from torchvision.ops import nms

from compiler.errors import UserError
from fpga_rcnn.detector import Detections

FOLLOW_SCORE = 0.1
"""A box this doubtful may still go on with a track, as when its object is half hidden."""
PATIENCE_SECONDS = 1.0
MOST_OVERLAP = 0.4
"""Detectors let second boxes on one object through, and each would start a track of its own."""


class Tracker:
    """A box that scores above ``threshold`` starts a track. Each class is followed apart."""

    def __init__(self, rate: float, threshold: float) -> None:
        try:
            # Imported here, since it takes most of a second and needs OpenCV's libraries.
            import supervision
            from trackers import ByteTrackTracker
        except ImportError as error:
            advice = "on Debian or Ubuntu, install libgl1 and libglib2.0-0"
            raise UserError(f"cannot load the tracker ({error}); {advice}") from None
        self._as_input = supervision.Detections
        self._trackers: dict[str, ByteTrackTracker] = defaultdict(
            partial(
                ByteTrackTracker,
                # The library counts this in thirtieths of a second, at any rate.
                lost_track_buffer=round(30 * PATIENCE_SECONDS),
                frame_rate=rate,
                track_activation_threshold=threshold,
                high_conf_det_threshold=threshold,
            )
        )
        self._ids: dict[tuple[str, int], int] = defaultdict(itertools.count(1).__next__)

    def follow(self, found: Detections, time: float) -> tuple[Detections, list[int]]:
        """The boxes that belong to a track, and their ids. A track shows from its second frame."""
        ids = {}
        for name in dict.fromkeys([*found.labels, *self._trackers]):
            rows = np.flatnonzero([label == name for label in found.labels])
            rows = rows[nms(found.boxes[rows], found.scores[rows], MOST_OVERLAP).numpy()]
            boxes, scores = found.boxes.numpy()[rows], found.scores.numpy()[rows]
            given = self._as_input(boxes, confidence=scores, class_id=rows)
            followed = self._trackers[name].update(given, timestamp=time)
            for _, _, _, row, track, _ in followed:
                if row is not None and track is not None and int(track) >= 0:
                    ids[int(row)] = self._ids[name, int(track)]
        alive = {(name, x.tracker_id) for name, kind in self._trackers.items() for x in kind.tracks}
        for key in self._ids.keys() - alive:
            del self._ids[key]
        kept = sorted(ids)
        labels = [found.labels[row] for row in kept]
        shown = Detections(found.boxes[kept], labels, found.scores[kept], found.cycles)
        return shown, [ids[row] for row in kept]
