"""Small DNG files, laid out as cameras do: a thumbnail first, which leads to the sensor's data and a preview."""

import io
import struct

import numpy as np

BYTE, TEXT, SHORT, LONG = 1, 2, 3, 4
CODES = {BYTE: "B", TEXT: "B", SHORT: "H", LONG: "I"}


def _append(content, data):
    offset = len(content)
    content += data + bytes(len(data) % 2)
    return offset


def _append_picture(content, size, data, tags):
    tags |= {256: (LONG, [size[0]]), 257: (LONG, [size[1]]), 278: (LONG, [size[1]])}
    tags |= {273: (LONG, [_append(content, data)]), 279: (LONG, [len(data)])}
    entries = b""
    for tag, (kind, values) in sorted(tags.items()):
        value = struct.pack(f"<{len(values)}{CODES[kind]}", *values)
        value = value.ljust(4, b"\0") if len(value) <= 4 else struct.pack("<I", _append(content, value))
        entries += struct.pack("<HHI", tag, kind, len(values)) + value
    return _append(content, struct.pack("<H", len(tags)) + entries + bytes(4))


def _colour_tags(compression, photometric):
    return {
        254: (LONG, [1]),
        258: (SHORT, [8] * 3),
        259: (SHORT, [compression]),
        262: (SHORT, [photometric]),
        277: (SHORT, [3]),
    }


def dng(scene, preview=None, orientation=1):
    """A DNG whose sensor saw the RGB image `scene`, with a grey thumbnail and perhaps `preview` as a JPEG."""
    content, colours = bytearray(b"II*\0\0\0\0\0"), np.asarray(scene).astype("<u2") * 257
    mosaic = colours[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = colours[::2, ::2, 0], colours[1::2, 1::2, 2]
    sensor = {254: (LONG, [0]), 258: (SHORT, [16]), 259: (SHORT, [1]), 262: (SHORT, [32803]), 277: (SHORT, [1])}
    sensor |= {33421: (SHORT, [2, 2]), 33422: (BYTE, [0, 1, 1, 2])}
    children = [_append_picture(content, scene.size, mosaic.tobytes(), sensor)]
    if preview is not None:
        preview.save(jpeg := io.BytesIO(), "JPEG")
        children.append(_append_picture(content, preview.size, jpeg.getvalue(), _colour_tags(7, 6)))
    first = _colour_tags(1, 2) | {271: (TEXT, b"Example\0"), 272: (TEXT, b"Camera\0"), 274: (SHORT, [orientation])}
    first |= {330: (LONG, children), 50706: (BYTE, [1, 4, 0, 0])}
    content[4:8] = struct.pack("<I", _append_picture(content, (24, 16), b"\x80" * 24 * 16 * 3, first))
    return bytes(content)
