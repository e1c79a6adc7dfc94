"""Splits of the layouts that have a label file for each picture: by lists, or by folders."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from compiler.errors import UserError
from fpga_rcnn.datasets.files import Directory, Key, key_of, read_text, relative, split_named
from fpga_rcnn.datasets.samples import Labels

WHOLE = "all"
LIST_NAME = re.compile(r"(\d{4}_)?[a-z]+(\d{4}|[_-]?(list|set|split|files))?", re.IGNORECASE)

Splits = dict[str, Callable[[], list[Labels]]]
"""A reader for each split."""
Readers = Mapping[Key, Callable[[], Labels]]
"""A reader for each picture."""


def divide(readers: Readers, texts: Iterable[Path], root: Path) -> Splits:
    """By the lists among ``texts`` if there are any, else by folders such as train, else not."""
    if listings := _find_listings(texts, root):
        return {
            name: partial(read_listed, readers, paths, root) for name, paths in listings.items()
        }
    folders = defaultdict(list)
    for key in readers:
        folders[split_named(key[:-1]) or "other"].append(key)
    # Pictures may be sorted by place or by class, and one such folder be called test_rig or train.
    others = {key[:-1] for key in folders.get("other", ())}
    is_divided = {"val", "valid", "validation"} & folders.keys() or (
        "train" in folders and len(others) == 1
    )
    if others and not is_divided:
        return {WHOLE: partial(read_all, readers, list(readers))}
    if "train" not in folders and "other" in folders:
        folders["train"] = folders.pop("other")
    return {name: partial(read_all, readers, keys) for name, keys in folders.items()}


def read_all(readers: Readers, keys: Iterable[Key]) -> list[Labels]:
    return [readers[key]() for key in dict.fromkeys(keys)]


def read_listed(readers: Readers, listings: Sequence[Path], root: Path) -> list[Labels]:
    directory, keys = Directory(readers), []
    for listing in listings:
        near = key_of(relative(listing, root))[:-1]
        for line in filter(None, map(str.strip, read_text(listing).splitlines())):
            # A flag or a label file's path may follow the name.
            names = (line, line.rsplit(maxsplit=1)[0], line.split()[0])
            found = (directory.find(name.strip('"'), listing, near) for name in names)
            if (key := next(filter(None, found), None)) is None:
                raise UserError(f"{listing} lists {line!r}, which is not in the data set")
            keys.append(key)
    return read_all(readers, keys)


def _find_listings(texts: Iterable[Path], root: Path) -> dict[str, list[Path]]:
    """Those in ImageSets/Main, else in ImageSets, else any that are named after a split."""
    places = {path: [part.lower() for part in relative(path, root).parts[:-1]] for path in texts}
    main = [path for path, folders in places.items() if folders[-2:] == ["imagesets", "main"]]
    listings = defaultdict(list)
    if paths := main or [path for path, folders in places.items() if "imagesets" in folders[-1:]]:
        stems = {path.stem for path in paths}
        # VOC also has lists for each class, such as cat_train.txt.
        for path in paths:
            if "_" not in path.stem or path.stem.split("_")[-1] not in stems:
                own = split_named([path.stem])
                name = path.stem.lower() if own else split_named(places[path]) or path.stem
                listings[name].append(path)
        return listings
    for path in places:
        if LIST_NAME.fullmatch(path.stem) and (split := split_named([path.stem])):
            listings[split].append(path)
    return listings
