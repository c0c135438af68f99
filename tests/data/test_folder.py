import json
import os
import shutil
import sys
import time
import unicodedata
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.harness import arguments, config_of, gap, last, state, summary, write_images
from wgan import UserError
from wgan.data import decode, folder
from wgan.data.load import load_data

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(4, size=(20, 30, 3), dtype=np.uint8) * 85
GREY = COLOUR[..., 0]
DIM = COLOUR.astype(np.uint16) + 100


def load(root, *overrides, like=None):
    config = config_of("data=folder", f"data.root={root}", "data.size=16", *overrides)
    return load_data(config.data, like)


def top_bytes(images):
    return images if images.itemsize == 1 else np.rint(images / 257)


def fresh(name):
    Path(name).mkdir()
    return Path(name)


def rotated(path, pixels=COLOUR):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(path, exif=exif)


def see_through(path):
    hidden = (COLOUR == 255).all(2)
    alpha = np.where(hidden, 0, 255).astype(np.uint8)
    Image.fromarray(np.dstack([COLOUR * ~hidden[..., None], alpha])).save(path)


# name: (what it shows, how it is written)
AS_FOUND = {
    "capitals.PNG": (COLOUR, Image.fromarray(COLOUR).save),
    "a naïve name.bmp": (COLOUR, Image.fromarray(COLOUR).save),
    "lossless.webp": (COLOUR, lambda p: Image.fromarray(COLOUR).save(p, lossless=True)),
    "really_png.jpg": (COLOUR, lambda p: Image.fromarray(COLOUR).save(p, "PNG")),
    "palette.png": (COLOUR, Image.fromarray(COLOUR).quantize(256).save),
    "cmyk.tiff": (COLOUR, Image.fromarray(COLOUR).convert("CMYK").save),
    "rotated.png": (COLOUR, rotated),
    "rotated.tif": (COLOUR, rotated),
    "rotated_grey.tif": (GREY, lambda p: rotated(p, GREY)),
    "rotated_deep.tif": (GREY, lambda p: rotated(p, GREY.astype(np.uint16) * 257)),
    "bad_exif.png": (COLOUR, lambda p: Image.fromarray(COLOUR).save(p, exif=b"Exif\0\0junk junk")),
    "alpha.png": (COLOUR, see_through),
    "grey.png": (GREY, Image.fromarray(GREY).save),
    "grey_alpha.png": (GREY, Image.fromarray(GREY).convert("LA").save),
    "deep.png": (GREY, Image.fromarray(GREY.astype(np.uint16) * 257).save),
    "deep.tif": (GREY, Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")).save),
    "float.tif": (GREY, Image.fromarray(GREY / np.float32(255)).save),
    "still.gif": (COLOUR, Image.fromarray(COLOUR).quantize(256).save),
    "game.tga": (COLOUR, Image.fromarray(COLOUR).save),
    "plain.ppm": (COLOUR, Image.fromarray(COLOUR).save),
    "plain.pgm": (GREY, Image.fromarray(GREY).save),
    "lossless.avif": (GREY, lambda p: Image.fromarray(GREY).save(p, quality=100)),
    "12_bits.png": (GREY, Image.fromarray(GREY.astype(np.uint16) * 16).save),
    "dim_colour.png": (COLOUR, lambda p: Path(p).write_bytes(imagecodecs.png_encode(DIM))),
    "dim_colour.tif": (COLOUR, lambda p: tifffile.imwrite(p, DIM, compression="lzw")),
    "planes.tif": (
        COLOUR,
        lambda p: tifffile.imwrite(p, DIM.transpose(2, 0, 1), photometric="rgb"),
    ),
    "float_colour.tif": (COLOUR, lambda p: tifffile.imwrite(p, COLOUR / 7 - 9, photometric="rgb")),
    "infrared.tif": (
        COLOUR,
        lambda p: tifffile.imwrite(
            p, np.dstack([DIM, DIM[..., 0]]), photometric="rgb", extrasamples=[0]
        ),
    ),
    "white_is_0.tif": (GREY, lambda p: tifffile.imwrite(p, ~DIM[..., 0], photometric="miniswhite")),
    "one_bit.png": ((GREY > 99) * np.uint8(255), Image.fromarray(GREY > 99).save),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", AS_FOUND)
def test_a_file_decodes_as_its_clean_twin(name, channels):
    pixels, write = AS_FOUND[name]
    write(str(fresh("found") / name))
    Image.fromarray(pixels).convert("RGB").save(fresh("clean") / "clean.png")
    # Only 8 bits are rounded and clipped midway through resizing, so deeper files keep their size.
    size = 16 if load("found").images.itemsize == 1 else "[20,30]"
    words = f"data.channels={channels}", f"data.size={size}"
    found, clean = (load(root, *words).images for root in ("found", "clean"))
    assert found.shape[1] == channels and np.array_equal(top_bytes(found), clean)


def test_the_centre_is_kept():
    wide = np.zeros((16, 48), np.uint8)
    wide[:, 16:32] = 200
    Image.fromarray(wide).save(fresh("wide") / "wide.png")
    assert (load("wide").images == 200).all() and "discards 67%" in load("wide").notes[0]
    whole = load("wide", "data.size=[16,48]", "data.channels=1")
    assert np.array_equal(whole.images[0, 0], wide) and not whole.notes


def test_a_littered_folder_trains_as_a_clean_one(train, monkeypatch):
    clean = write_images("clean", 6, ("f", "é"))
    messy = write_images("my fotos (été)", 6, ("f", unicodedata.normalize("NFD", "é")))
    litter = [
        ".DS_Store",
        "Thumbs.db",
        "f/._00.png",
        "f/notes.txt",
        "out/.hydra/a",
        "out/a.png",
        "__MACOSX/f/00.png",
    ]
    for name in *litter, "f/@eaDir/00.png/thumb.jpg", ".ipynb_checkpoints/00.png":
        (messy / name).parent.mkdir(parents=True, exist_ok=True)
        (messy / name).write_bytes(b"junk")
    (messy / "empty").mkdir()
    (messy / "f" / "loop").symlink_to(messy)

    common = ("data=folder", "data.size=16", "model.conditional=true")  # 6 images, batch 10
    expected = train(*common, f"data.root={clean}", folder="a")
    listing = Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: sorted(listing(path), reverse=True))
    found = train(*common, f"data.root={messy}", folder="b")
    assert gap(state(expected), state(found)) == 0
    assert "6 images" in summary(found)["data"]


def test_the_cache_is_a_map_that_notices_changes(monkeypatch):
    root = write_images("images")
    first = load(root)
    assert isinstance(first.images, np.memmap) and first.images.shape == (12, 3, 16, 16)
    with monkeypatch.context() as patch:
        patch.setattr(folder, "decode", None)
        assert load(root).info == first.info

    path = root / "00.png"
    before = path.stat()
    Image.new("RGB", (20, 20), "red").save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load(root).images[0, :, 0, 0].tolist() == [255, 0, 0]
    path.unlink()
    assert np.array_equal(load(root).images, first.images[1:])


def test_corrupt_images_are_listed_or_skipped():
    root = write_images("images", classes=("a", "b"))
    expected = load(root)
    (root / "a" / "cut.png").write_bytes((root / "a" / "00.png").read_bytes()[:200])
    (root / "b" / "empty.jpg").touch()
    (root / "b" / "gone.jpg").symlink_to("nowhere")
    (root / "b" / "phone.HEIC").touch()
    Image.fromarray(GREY * np.float32("nan")).save(root / "b" / "holes.tif")
    with pytest.raises(UserError, match=r"(?s)4 of 16.*cut.*empty.*gone.*holes.*skip_corrupt"):
        load(root)
    skipped = load(root, "data.skip_corrupt=true")
    assert skipped.info == expected.info
    assert "cut.png" in skipped.notes[0] and "phone.HEIC" in skipped.notes[-1]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_refusals(refused):
    def refuse(pattern, root, *extra):
        refused(pattern, "train", *arguments("data=folder", f"data.root={root}", *extra))

    Path("empty").mkdir()
    refuse("no PNG, JPEG", "empty")
    refuse("is not a folder", "nowhere")
    refuse("data.range has no effect", write_images("plain"), "data.range=[0,100]")
    refuse("needs two classes", write_images("flat"), "model.conditional=true")
    Image.new("1", (10_000, 9_000)).save("flat/huge.png")
    refuse("more than 80,000,000 pixels.*huge.png", "flat", "data.skip_corrupt=true")


@pytest.mark.parametrize("terminal", [False, True])
def test_slow_decoding_draws_a_bar_only_on_a_terminal(capsys, monkeypatch, terminal):
    def slowly(*given):
        time.sleep(0.6)
        return decode.decode(*given)

    monkeypatch.setattr(folder, "decode", slowly)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    load(root := write_images("photos", count=2))
    shown = capsys.readouterr().err
    assert "\rDecoding: 2 images" in shown if terminal else shown == f"Decoding folder {root}\n"


def write_scans(folder):
    """Two 12-bit images, neither of which has the whole set's range."""
    fresh(folder)
    for name, (low, high) in {"a": (1000, 2000), "b": (2000, 4060)}.items():
        Image.fromarray(np.repeat(np.uint16([low, high]), 128).reshape(16, 16)).save(
            f"{folder}/{name}.png"
        )


def test_black_and_white_are_the_sets_own_or_the_users(train):
    write_scans("scans")
    levels = [np.unique(image).tolist() for image in load("scans").images]
    assert levels == [[0, 21417], [21417, 65535]]
    given = load("scans", "data.range=[0,2000]")
    assert [np.unique(image).tolist() for image in given.images] == [[32768, 65535], [65535]]
    run = train("data=folder", "data.root=scans")
    assert last(run)["config"]["data"]["range"] == [1000, 4060]
    assert "black and white are [1000,4060]" in (run / "train.log").read_text()


def test_a_run_from_before_format_4_keeps_its_pixels():
    write_scans("scans")
    Image.fromarray(GREY).save("scans/c.gif")
    Path("scans/dataset.json").write_text(json.dumps({"labels": [["a.png", 0], ["b.png", 1]]}))
    found = load("scans", "data.channels=3", like=replace(load("scans").info, reader=1))
    assert [np.unique(image).tolist() for image in found.images] == [[3, 7], [7, 15]]
    assert found.labels is None and found.info.reader == 1


@pytest.mark.parametrize("top", ["images", "."])
def test_a_zip_is_its_folder(top):
    expected = load(write_images("images", classes=("a", "b")))
    shutil.make_archive("photos", "zip", *((".", top) if top == "images" else ("images",)))
    found = load("photos.zip")
    assert (found.info.fingerprint, found.info.classes) == (expected.info.fingerprint, ("a", "b"))


@pytest.mark.parametrize("zipped", [False, True])
def test_labels_from_dataset_json(zipped):
    root = write_images("shards", 4, classes=("00000", "00001"))
    labels = [["00000/00.png", 10], ["00000/02.png", 2], ["00001/01.png", 2], ["00001/03.png", 10]]

    def load_with(content):
        (root / "dataset.json").write_text(content, "utf-8-sig")
        return load(shutil.make_archive("shards", "zip", root) if zipped else root)

    found = load_with(json.dumps({"labels": labels}))
    assert found.info.classes == ("2", "10") and found.labels.tolist() == [1, 0, 0, 1]
    assert load_with('{"labels": null}').labels is None
    assert "03.png" in load_with(json.dumps({"labels": labels[:3]})).notes[0]
    with pytest.raises(UserError, match=r"dataset\.json cannot be read"):
        load_with('{"labels": [')
