"""ICC profiles written from the specification, and the sRGB curve, so that tests need no one else's files."""

import itertools
import struct

import numpy as np

D50 = 0.9642, 1.0, 0.8249
"""This is the XYZ white of every profile's connection space."""
SRGB_PRIMARIES = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
"""The columns are the XYZ of red, green and blue, adapted to D50."""
P3_PRIMARIES = np.array([[0.5151, 0.2920, 0.1571], [0.2412, 0.6922, 0.0666], [-0.0011, 0.0419, 0.7841]])
"""These are the same for Display P3, in which phones shoot."""


def decode_srgb(levels):
    return np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)


def encode_srgb(light):
    light = np.clip(light, 0, 1)
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def rgb_profile(primaries):
    """Makes a profile with these primaries and sRGB's curve."""
    curve = b"curv" + struct.pack(">4xI", 1024) + _words(decode_srgb(np.linspace(0, 1, 1024)))
    tags = {name + b"XYZ": _xyz(primary) for name, primary in zip((b"r", b"g", b"b"), primaries.T, strict=True)}
    return _profile(b"mntr", b"RGB ", tags | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve))


def linear_grey_profile():
    return _profile(b"mntr", b"GRAY", {b"kTRC": b"curv" + bytes(8)})


def linear_inks_profile():
    """Makes a CMYK profile in which each ink takes away its share of the light of an sRGB primary."""
    inks = np.array(list(itertools.product((0, 1), repeat=4)))
    corners = (1 - inks[:, :3]) * (1 - inks[:, 3:]) @ SRGB_PRIMARIES.T * (32768 / 65535)
    table = b"mft2" + struct.pack(">4x3Bx", 4, 3, 2) + _fixed(np.eye(3)) + struct.pack(">2H", 2, 2)
    return _profile(b"scnr", b"CMYK", {b"A2B0": table + _words([0, 1] * 4) + _words(corners) + _words([0, 1] * 3)})


def _fixed(values):
    return np.rint(np.multiply(values, 65536)).astype(">i4").tobytes()


def _words(values):
    return np.rint(np.multiply(values, 65535)).astype(">u2").tobytes()


def _xyz(values):
    return b"XYZ " + bytes(4) + _fixed(values)


def _profile(device, space, tags):
    tags = tags | {b"wtpt": _xyz(D50)}
    start, index, body = 132 + 12 * len(tags), b"", b""
    for name, data in tags.items():
        index += name + struct.pack(">2I", start + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    header = struct.pack(">I4xI4s4s4s12x4s28x", start + len(body), 0x02100000, device, space, b"XYZ ", b"acsp")
    return (header + _fixed(D50)).ljust(128, b"\0") + struct.pack(">I", len(tags)) + index + body
