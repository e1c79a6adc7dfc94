"""Small data sets on disk."""

import json
from fractions import Fraction

import av
from PIL import Image, ImageDraw


def voc_object(name, corners, extra=""):
    tags = ("xmin", "ymin", "xmax", "ymax")
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, corners, strict=True))
    return f"<object>{extra}<name>{name}</name><bndbox>{box}</bndbox></object>"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def write_picture(path):
    """Black, with white from 10, 20 to 50, 40."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new("RGB", (80, 60))
    ImageDraw.Draw(image).rectangle((10, 20, 49, 39), fill="white")
    image.save(path)


def write_voc(folder, stem, name="方块", annotations="Annotations", pictures="JPEGImages"):
    text = f"<annotation>{voc_object(name, (11, 21, 50, 40))}</annotation>"
    write(folder / annotations / f"{stem}.xml", text)
    write_picture(folder / pictures / f"{stem}.PNG")


def write_coco(path, picture, **changes):
    document = {
        "categories": [{"id": 0, "name": "shapes"}, {"id": 7, "name": "方块"}],
        "images": [{"id": 3, "file_name": picture.name}],
        "annotations": [{"image_id": "3", "category_id": 7, "bbox": [10, 20, 40, 20]}],
    }
    write(path, json.dumps(document | changes))
    write_picture(picture)


def write_yolo(labels, pictures, stem, text="1 0.375 0.5 0.5 0.333333333\n"):
    write(labels / f"{stem}.txt", text)
    write_picture(pictures / f"{stem}.png")


def write_video(path, images, milliseconds=None, codec="libx264", turn=None, **options):
    """At 10 frames a second, unless given each frame's time."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 10)
        stream.cctx.width, stream.cctx.height = images[0].size
        stream.cctx.pix_fmt = "yuv444p" if codec == "libx264" else "yuv420p"
        if milliseconds:
            stream.cctx.time_base = Fraction(1, 1000)
        if turn:
            stream.set_display_rotation(*turn)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_image(image)
            frame.pts = milliseconds[index] if milliseconds else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
