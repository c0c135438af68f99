import os
import sys
import time
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.harness import arguments, config_of, gap, state, summary, write_images
from wgan import UserError
from wgan.data import decode, folder, load_data

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(4, size=(20, 30, 3), dtype=np.uint8) * 85
GREY = COLOUR[..., 0]


def load(root, *overrides):
    return load_data(config_of("data=folder", f"data.root={root}", "data.size=16", *overrides).data)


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
    "one_bit.png": ((GREY > 99) * np.uint8(255), Image.fromarray(GREY > 99).save),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", AS_FOUND)
def test_a_file_decodes_as_its_clean_twin(name, channels):
    pixels, write = AS_FOUND[name]
    write(name)
    Image.fromarray(pixels).convert("RGB").save("clean.png")
    found, clean = (decode.decode(Path(path), 16, channels) for path in (name, "clean.png"))
    assert found.shape == (channels, 16, 16) and np.array_equal(found, clean)


def test_the_centre_is_kept():
    wide = np.zeros((16, 48), np.uint8)
    wide[:, 16:32] = 200
    Image.fromarray(wide).save("wide.png")
    assert (decode.decode(Path("wide.png"), 16, 1) == 200).all()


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
    Image.fromarray(GREY.astype(np.int32)).save(root / "b" / "shallow.tif")
    with pytest.raises(UserError, match=r"(?s)4 of 16.*cut.*empty.*gone.*shallow.*skip_corrupt"):
        load(root)
    skipped = load(root, "data.skip_corrupt=true")
    assert skipped.info == expected.info
    assert "cut.png" in skipped.notes[0] and "phone.HEIC" in skipped.notes[1]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_refusals(refused):
    def refuse(pattern, root, *extra):
        refused(pattern, "train", *arguments("data=folder", f"data.root={root}", *extra))

    Path("empty").mkdir()
    refuse("no PNG, JPEG", "empty")
    refuse("is not a folder", "nowhere")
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
    load(write_images("photos", count=2))
    shown = capsys.readouterr().err
    assert "\rDecoding: 100%" in shown if terminal else shown == "Decoding 2 images\n"
