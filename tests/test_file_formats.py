"""Files are read exactly and as they are shown, or refused with the cause."""

import struct
import zlib

import numpy as np
import pytest
from frames import assert_as_written, build, dataset, labels, picture, write
from PIL import Image, features
from PIL.PngImagePlugin import putchunk

from cisseg.data import ScenarioPlan, decode
from cisseg.errors import CissegError

# How a camera stores an upright picture under each value of EXIF's orientation.
STORED = {
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}
COLORS = np.array([[0, 0, 0], [128, 0, 0], [128, 128, 128]], np.uint8)


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "data")


def rewrite(root, part, extension, save):
    for path in list(root.glob(f"{part}/*/*")):
        pixels = np.array(Image.open(path))
        path.unlink()
        save(path.with_suffix(extension), pixels)


def pillow(**options):
    return lambda path, pixels: Image.fromarray(pixels).save(path, **options)


def raw_png(path, pixels, bits, color_type, *trailing):
    """Pillow writes no 16-bit colours, no narrow greys and no tags after the pixels."""
    rows = pixels.reshape(len(pixels), -1)
    if bits < 8:
        rows = np.packbits(
            np.unpackbits(rows[..., None], -1)[..., -bits:].reshape(len(rows), -1), 1
        )
    rows = rows.astype(">u2" if bits == 16 else "u1")
    with path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        header = struct.pack(">IIBB3x", pixels.shape[1], pixels.shape[0], bits, color_type)
        putchunk(file, b"IHDR", header)
        putchunk(file, b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
        for chunk in [*trailing, [b"IEND"]]:
            putchunk(file, *chunk)


def deep_tiff(path, pixels):
    height, width = pixels.shape[:2]
    data = pixels.astype("<u2").tobytes()
    tags = {256: width, 257: height, 258: 16, 262: 2, 273: 8, 277: 3, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    start, count = struct.pack("<I", 8 + len(data)), struct.pack("<H", len(tags))
    path.write_bytes(b"II*\0" + start + data + count + entries + bytes(4))


def netpbm(path, pixels, maximum):
    header = f"P{3 + pixels.ndim} {pixels.shape[1]} {pixels.shape[0]} {maximum}\n"
    path.write_bytes(header.encode() + pixels.astype(">u2" if maximum > 255 else "u1").tobytes())


def paletted(path, indices, colors, **options):
    mask = Image.fromarray(indices.astype(np.uint8))
    mask.putpalette(np.array(colors).flatten().tolist())
    mask.save(path, **options)


def tagged(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def three(pixels):
    return pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)


@pytest.mark.parametrize("part", ["ann", "img"])
@pytest.mark.parametrize(
    ("extension", "save"),
    [
        (".png", lambda path, pixels: raw_png(path, three(pixels), 16, 2)),
        (".png", lambda path, pixels: raw_png(path, three(pixels)[..., :2], 16, 4)),
        (".tif", lambda path, pixels: deep_tiff(path, three(pixels))),
        (".ppm", lambda path, pixels: netpbm(path, three(pixels), 65535)),
    ],
    ids=["PNG", "PNG with alpha", "TIFF", "PPM"],
)
def test_several_16_bit_channels_are_refused(extension, save, part, root):
    rewrite(root, part, extension, save)
    for cache in (True, False):
        with pytest.raises(CissegError, match=rf"val0\{extension} .*16-bit"):
            build(root, cache)


def pages(path, ids):
    Image.fromarray(ids).save(path, save_all=True, append_images=[Image.fromarray(2 - ids)])


@pytest.mark.parametrize(
    ("extension", "save", "message"),
    [
        (".webp", pillow(quality=100), "lossy"),
        (".webp", pillow(exif=tagged(1)), "lossy"),
        (".tif", pillow(compression="jpeg"), "jpeg compression"),
        (".png", pillow(format="JPEG"), "JPEG"),
        (".jp2", pillow(), "JPEG2000"),
        (".avif", pillow(), "AVIF"),
        (".pgm", lambda path, ids: netpbm(path, ids // 2, 1), "maximum of 1"),
        (".tif", lambda path, ids: pillow()(path, ids / np.float32(2)), "fractions"),
        (".tif", pillow(tiffinfo={262: 0}), "0 is white"),
        (".png", lambda path, ids: pillow()(path, np.dstack([0 * ids, ids])), "alpha"),
        (".tif", pages, "several frames"),
        (".png", pages, "several frames"),
        (".gif", pages, "several frames"),
    ],
)
def test_inexact_masks_are_refused(extension, save, message, root):
    if extension == ".avif" and "avif" not in features.get_supported():
        pytest.skip("this Pillow has no AVIF")
    rewrite(root, "ann", extension, save)
    with pytest.raises(CissegError, match=rf"val0\{extension} .*{message}"):
        build(root)


@pytest.mark.parametrize(
    ("extension", "save"),
    [
        (".webp", pillow(lossless=True)),
        (".webp", pillow(lossless=True, exif=tagged(1))),
        (".tif", pillow(compression="tiff_lzw")),
        (".tif", lambda path, ids: pillow()(path, ids.astype(np.float32))),
        (".tif", lambda path, ids: pillow()(path, ids.astype(np.uint16))),
        (".pgm", lambda path, ids: netpbm(path, ids, 65535)),
        (".pgm", pillow()),
        (".bmp", pillow()),
        (".gif", pillow()),
        (".png", lambda path, ids: paletted(path, ids, COLORS)),
        (".png", lambda path, ids: paletted(path, ids, COLORS, transparency=0)),
        (".png", lambda path, ids: paletted(path, ids, [0] * 768)),
        (".png", lambda path, ids: paletted(path, ids, picture(path.stem)[0])),
        (".png", lambda path, ids: paletted(path, 2 - ids, np.repeat([2, 1, 0], 3))),
        (".bmp", lambda path, ids: paletted(path, 2 - ids, np.repeat([2, 1, 0], 3))),
        (".tif", lambda path, ids: paletted(path, 2 - ids, np.repeat([2, 1, 0], 3))),
        (
            ".png",
            lambda p, ids: paletted(p, 2 - ids, np.repeat([2, 1, 0], 3), transparency=b"\0\x80"),
        ),
    ],
)
def test_exact_masks_give_their_ids(extension, save, root):
    rewrite(root, "ann", extension, save)
    assert_as_written(build(root))


@pytest.mark.parametrize("seed", range(5))
def test_an_optimiser_changes_no_label(seed, tmp_path):
    """It gives each file the fewest bits: as greys where they fit, else as a sorted palette."""
    rng = np.random.default_rng(seed)
    kinds = [[0, 255], [0, 17, 255], [255], [5], rng.permutation(19)[:7], [*range(19), 255]]

    def mask(id):
        values = np.array(kinds[int(id[-1])] if "train" in id else kinds[-1], np.uint8)
        return values[labels(id, count=len(values))]

    def optimise(path, ids):
        for bits, step in ((1, 255), (4, 17)):
            if not (ids % step).any():
                return raw_png(path, ids // step, bits, 0)
        greys = rng.permutation(np.unique(ids))
        return paletted(path, (ids[..., None] == greys).argmax(2), np.repeat(greys, 3))

    rewrite(write(tmp_path, mask=mask), "ann", ".png", optimise)
    assert_as_written(build(tmp_path, classes=list("abcdefghijklmnopqrs")), mask=mask)


@pytest.mark.parametrize(
    ("save", "count"),
    [
        (lambda path, ids: paletted(path, ids, np.repeat([0, 127, 255], 3)), 3),
        (lambda path, ids: paletted(path, ids, np.repeat([0, 255], 3)), 2),
        (lambda path, ids: raw_png(path, ids, 2, 0), 3),
        (lambda path, ids: raw_png(path, ids, 1, 0), 2),
    ],
    ids=["greys to look at", "black and white", "2 bits", "1 bit"],
)
def test_doubt_between_indices_and_greys_is_named_and_can_be_settled(save, count, tmp_path):
    def mask(id):
        return labels(id, count=count)

    rewrite(write(tmp_path, mask=mask), "ann", ".png", save)
    with pytest.raises(CissegError, match="`palette: indices`"):
        build(tmp_path)
    assert_as_written(build(tmp_path, palette="indices"), mask=mask)


def test_one_bit_masks_of_two_classes(tmp_path):
    def mask(id):
        return labels(id, count=2)

    write(tmp_path, mask=lambda id: mask(id).astype(bool))
    assert_as_written(build(tmp_path, classes=["a", "b"]), mask=mask)
    by_grey = {"ids": {0: "a", 255: "b"}, "ignore": None}
    assert_as_written(build(tmp_path, classes=["a", "b"], **by_grey), mask=mask)
    pillow()(tmp_path / "ann/val/val0.png", np.array([0, 1, 255], np.uint8)[labels("val0")])
    with pytest.raises(CissegError, match="index 1 or grey 255"):
        build(tmp_path, classes=["a", "b"])


def test_colour_palettes_that_were_renumbered_are_refused_or_read_by_colour(root):
    def renumber(path, ids):
        shift = int(path.stem[-1])
        paletted(path, (ids + shift) % 3, np.roll(COLORS, shift, 0))

    rewrite(root, "ann", ".png", renumber)
    with pytest.raises(CissegError, match="palettes differ"):
        build(root)
    colors = dict(zip(["ground", "plant", "sky"], COLORS.tolist(), strict=True))
    assert_as_written(build(root, colors=colors))


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("extension", [".png", ".webp", ".tif", "late tag"])
def test_images_and_masks_are_taken_as_shown(orientation, extension, root):
    def turn(path, pixels):
        stored, tags = STORED[orientation](pixels), tagged(orientation)
        if extension == "late tag":
            raw_png(path, stored, 8, 2 * (stored.ndim - 2), [b"eXIf", tags.tobytes()[6:]])
        else:
            pillow(exif=tags, lossless=True)(path, stored)

    for part in ("img", "ann"):
        rewrite(root, part, extension.replace("late tag", ".png"), turn)
        assert_as_written(build(root, cache=part == "img"))


@pytest.mark.parametrize("extension", [".jpg", ".mpo", ".avif", ".tif"])
def test_photos_in_files_and_in_memory_are_turned_once(extension, tmp_path):
    if extension == ".avif" and "avif" not in features.get_supported():
        pytest.skip("this Pillow has no AVIF")
    upright = picture("blocks", (2, 3)).repeat(32, 0).repeat(32, 1)
    stored, path = Image.fromarray(STORED[6](upright)), tmp_path / f"photo{extension}"
    preview = {"save_all": True, "append_images": [stored.reduce(2)]} if "mpo" in extension else {}
    stored.save(path, exif=tagged(6), **preview)
    for shown in (decode.read_image(path), decode.as_shown(Image.open(path))):
        assert np.abs(np.array(decode.as_shown(shown), int) - upright).mean() < 8


def test_a_mask_drawn_on_the_sideways_photo_is_refused(root):
    rewrite(root, "img", ".png", pillow(exif=tagged(6)))
    with pytest.raises(CissegError, match=r"image 16×24, mask 24×16(.|\n)*EXIF orientation"):
        build(root)


def test_the_fingerprint_follows_how_the_same_bytes_are_read(root):
    rewrite(root, "ann", ".png", lambda p, ids: paletted(p, ids, np.repeat([2, 1, 0], 3)))
    auto, greys, indices = (
        build(root, palette=rule).describe() for rule in ("auto", "greys", "indices")
    )
    assert auto == greys != indices


def test_an_image_that_resizing_would_make_huge_is_refused(tmp_path):
    plan = ScenarioPlan(datasets=[dataset()], score_size=512)
    with pytest.raises(CissegError, match=r"Resized, .*val0\.png would exceed the limit"):
        plan.build(write(tmp_path, size=(1, 300)))
