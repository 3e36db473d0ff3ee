import numpy as np
import pytest
from helpers import TINY, save
from PIL import Image

from cisseg import load_model


@pytest.fixture
def photos(data, tmp_path):
    image = Image.open(next((data / "cityscapes/leftImg8bit/val").rglob("*.png")))
    save(tmp_path / "photos/a.png", image)
    save(tmp_path / "photos/day 2/a.JPG", image.resize((91, 37)).convert("L"))
    return tmp_path / "photos"


def test_each_format_at_each_images_own_size(runs, photos, tmp_path, cli):
    run, out = runs / "class_inc-cil/seed0", tmp_path / "out"
    for kind in ("overlay", "color", "trainids", "labelids"):
        cli("predict", run, photos, "--out", out, "--format", kind)
        assert Image.open(out / f"day 2/a_{kind}.png").size == (91, 37)
    overlay, color, train_ids, label_ids = (
        np.array(Image.open(out / f"a_{kind}.png"))
        for kind in ("overlay", "color", "trainids", "labelids")
    )
    np.testing.assert_array_equal(train_ids, load_model(run)(photos / "a.png"))
    road = train_ids == 0
    assert road.any()
    assert (label_ids[road] == 7).all()
    assert (color[road] == (128, 64, 128)).all()
    np.testing.assert_allclose(
        overlay, (np.array(Image.open(photos / "a.png")) / 2 + color / 2), atol=1
    )


def test_an_earlier_tasks_weights_know_only_its_classes(runs, photos, tmp_path, cli):
    cli(
        "predict",
        runs / "class_inc-ft/seed0",
        photos / "a.png",
        "--out",
        tmp_path,
        "--format",
        "trainids",
        "--after",
        "S1",
    )
    assert set(np.unique(Image.open(tmp_path / "a_trainids.png"))) <= {0, 1, 2, 3, 8, 9, 10}


def test_a_run_at_reduced_height_sees_that_height(data, photos, tmp_path, cli):
    cli(
        "train",
        "--config",
        "class_inc/joint",
        "--data",
        data,
        "--out",
        tmp_path / "run",
        *TINY,
        "scenario.height=16",
    )
    model, image = load_model(tmp_path / "run"), Image.open(photos / "a.png")
    small = model(np.array(image.resize((32, 16), Image.Resampling.BILINEAR)))
    np.testing.assert_array_equal(model(image), small.repeat(2, 0).repeat(2, 1))


def test_bad_input_is_refused_before_anything_is_written(runs, photos, tmp_path, cli):
    def refusal(*inputs, out=tmp_path / "out"):
        return cli("predict", runs / "class_inc-cil/seed0", *inputs, "--out", out, fails=True)

    assert "would both be written" in refusal(photos / "a.png", photos / "day 2/a.JPG")
    assert "would pass for images" in refusal(photos, out=photos / "masks")
    assert "does not exist" in refusal(photos / "b.png")
    assert "No finished task is named 'S9'" in refusal(photos, "--after", "S9")
    (photos / "z.png").write_text("not a picture")
    assert "z.png" in refusal(photos)
    assert not (tmp_path / "out").exists()


def test_a_turned_photo_is_segmented_as_shown(runs, photos, tmp_path, cli):
    tags = Image.Exif()
    tags[274] = 6
    save(photos / "phone.png", np.rot90(np.array(Image.open(photos / "a.png"))), exif=tags)
    cli("predict", runs / "class_inc-cil/seed0", photos, "--out", tmp_path / "out")
    turned, upright = (Image.open(tmp_path / f"out/{name}_overlay.png") for name in ("phone", "a"))
    np.testing.assert_array_equal(turned, upright)
    assert 274 not in turned.getexif()


def test_no_file_is_skipped_in_silence(runs, photos, tmp_path, cli, caplog):
    arguments = ["predict", runs / "class_inc-cil/seed0", photos, "--out", tmp_path / "out"]
    for name, kind in (("b.jfif", "JPEG"), ("c.gif", "GIF"), ("download", "PNG")):
        save(photos / name, Image.open(photos / "a.png"), format=kind)
    (photos / "notes.txt").write_text("Taken on Monday.")
    assert "Wrote 5 masks" in cli(*arguments)
    assert "notes.txt" in caplog.text
    (photos / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert "phone.HEIC" in cli(*arguments, fails=True)
