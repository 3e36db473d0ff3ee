import errno
import os
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_same_weights, run_python, save, trainer
from PIL import Image
from PIL.PngImagePlugin import putchunk

from cisseg import load_config
from cisseg.data import Cityscapes
from cisseg.data import cache as cache_module
from cisseg.data import decode as decode_module
from cisseg.data.cache import DecodedSplit
from cisseg.errors import CissegError
from cisseg.strategies import CIL


def test_images_are_decoded_once_after_the_size_is_announced(data, cache, caplog, monkeypatch):
    caplog.set_level("INFO", "cisseg")
    first = DecodedSplit(Cityscapes(), data, "train", None)
    assert "a cache of 246kB" in caplog.text  # 30 × 32 × 64 × 4 bytes
    monkeypatch.setattr(cache_module, "decode", None)
    np.testing.assert_array_equal(
        DecodedSplit(Cityscapes(), data, "train", None).read(29), first.read(29)
    )


def test_the_cache_notices_changed_added_and_removed_files(data, cache, tmp_path):
    root = shutil.copytree(data / "cityscapes", tmp_path / "cityscapes")
    image, mask = (
        sorted((root / part / "val").rglob("*.png"))[0] for part in ("leftImg8bit", "gtFine")
    )

    def load():
        return DecodedSplit(Cityscapes(), tmp_path, "val", None)

    sizes = set()
    for shade in (10, 20):  # With the same size and the same modification time.
        save(image, np.full((32, 64, 3), shade, np.uint8), compress_level=0)
        os.utime(image, (0, 0))
        sizes.add(image.stat().st_size)
        assert load().read(0)[0, 0, 0] == shade
    assert len(sizes) == 1
    for path in (image, mask):
        shutil.copy(path, path.with_name(f"z{path.name}"))
    assert len(load().ids) == 5
    image.unlink(), mask.unlink()
    assert len(load().ids) == 4
    assert len(list(cache.rglob("*.rgbl"))) == 1


@pytest.mark.parametrize("trouble", ["no room", "fills up", "not a folder", "truncated"])
def test_training_is_the_same_without_a_usable_cache(
    trouble, classes, data, cache, monkeypatch, caplog
):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    plan = load_config("class_inc/cil").scenario
    if trouble == "no room":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    elif trouble == "fills up":
        monkeypatch.setattr(os, "fsync", full)
    elif trouble == "not a folder":
        cache.touch()
    else:
        plan.build(data)
        for path in cache.rglob("*.rgbl"):
            os.truncate(path, 100)
    cached, uncached = trainer(classes, [CIL()]), trainer(plan.build(data), [CIL()])
    cached.fit(), uncached.fit()
    assert_same_weights(cached.network, uncached.network)
    assert ("decoded at every step" in caplog.text) == (trouble != "truncated")
    assert not list(cache.rglob("*.partial"))


def test_two_processes_share_a_cache(data, cache):
    script = (
        "import logging, pathlib, sys, zlib; logging.basicConfig(level='INFO');"
        "from cisseg.data import Cityscapes, cache;"
        "split = cache.DecodedSplit(Cityscapes(), pathlib.Path(sys.argv[1]), 'train', 512);"
        "print([zlib.crc32(split.read(row)) for row in range(30)])"
    )
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: run_python("-c", script, data), range(2))
    assert first.stdout == second.stdout
    assert (first.stderr + second.stderr).count("Decoding") == 1


def test_resizing_keeps_the_aspect_ratio_and_the_full_size_counts(data):
    full, small = (DecodedSplit(Cityscapes(), data, "val", height) for height in (None, 8))
    np.testing.assert_array_equal(small.read(0)[..., 3], full.read(0)[2::4, 2::4, 3])
    expected = Image.fromarray(full.read(0)[..., :3]).resize((16, 8), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(small.read(0)[..., :3], expected)
    np.testing.assert_array_equal(small.counts, full.counts)


@pytest.mark.parametrize("height", [None, 11])
def test_indexing_alone_decodes_no_png_image_and_finds_the_same(height, data, cache, monkeypatch):
    full = DecodedSplit(Cityscapes(), data, "train", height)
    shutil.rmtree(cache)
    with monkeypatch.context() as patch:
        patch.setattr(decode_module, "_read_image", None)
        indexed = DecodedSplit(Cityscapes(), data, "train", height, keep_pixels=False)
    assert indexed.fingerprint == full.fingerprint
    np.testing.assert_array_equal(indexed.counts, full.counts)
    np.testing.assert_array_equal(indexed.read(29), full.read(29))
    assert tuple(indexed.sizes[29]) == indexed.read(29).shape[:2]


def test_indexing_alone_refuses_the_images_that_training_refuses(data, cache, tmp_path):
    root = shutil.copytree(data / "cityscapes", tmp_path / "cityscapes")
    path = next((root / "leftImg8bit" / "val").rglob("*.png"))
    png, rng = path.read_bytes(), np.random.default_rng(0)
    versions = [png[:-12], png[:-1], png + b"trailer"]
    for at in rng.integers(len(png), size=15):
        versions += [png[:at], png[:at] + bytes([png[at] ^ 255]) + png[at + 1 :]]
    Image.open(path).save(path, "JPEG")
    versions += [path.read_bytes(), path.read_bytes()[:-200]]
    Image.fromarray(np.zeros((32, 64), np.uint16)).save(path)
    versions.append(path.read_bytes())

    def verdict(keep_pixels):
        shutil.rmtree(cache, ignore_errors=True)
        try:
            return DecodedSplit(Cityscapes(), tmp_path, "val", None, keep_pixels).fingerprint
        except CissegError as error:
            return "refused" if path.name in str(error) else error

    verdicts = []
    for content in versions:
        path.write_bytes(content)
        verdicts.append(verdict(keep_pixels=False))
        assert verdicts[-1] == verdict(keep_pixels=True)
    assert 10 < verdicts.count("refused") < len(verdicts) - 2


def test_training_without_room_decodes_what_indexing_only_checked(
    data, cache, tmp_path, monkeypatch
):
    root = shutil.copytree(data / "cityscapes", tmp_path / "cityscapes")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    path = next((root / "leftImg8bit" / "val").rglob("*.png"))
    header = path.read_bytes()[:33]
    with path.open("wb") as file:  # Its checksums are right, but its lower rows are faulty.
        file.write(header)
        putchunk(file, b"IDAT", zlib.compress(bytes(1 + 64 * 3) + b"\xff" * 9000))
        putchunk(file, b"IEND")
    for split in ("train", "val"):
        DecodedSplit(Cityscapes(), tmp_path, split, None, keep_pixels=False)
    with pytest.raises(CissegError, match=f"Cannot read .*{path.name}"):
        DecodedSplit(Cityscapes(), tmp_path, "val", None)

    DecodedSplit(Cityscapes(), tmp_path, "train", None)
    monkeypatch.setattr(cache_module, "decode", None)  # Once is enough.
    assert len(DecodedSplit(Cityscapes(), tmp_path, "train", None).ids) == 30
