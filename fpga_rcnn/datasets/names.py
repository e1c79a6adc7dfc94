"""Matching the names that different data sets give to one class."""

import re
from collections.abc import Sequence

SYNONYMS = {
    "aeroplane": "airplane",
    "plane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
    "television": "tv",
    "mobilephone": "cellphone",
    "doughnut": "donut",
    "hairdryer": "hairdrier",
    "people": "person",
    "pedestrian": "person",
}


def match_names(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """For each of ``ours`` that ``theirs`` has, their name for it. The closest spelling wins."""
    matches: dict[str, str] = {}
    for key in (str, str.casefold, _letters, _meaning):
        taken = set(matches.values())
        free = {key(name): name for name in reversed(theirs) if name not in taken}
        for name in ours:
            if name not in matches and key(name) in free:
                matches[name] = free.pop(key(name))
    return matches


def _letters(name: str) -> str:
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", name.casefold())


def _meaning(name: str) -> str:
    return SYNONYMS.get(_letters(name), _letters(name))
