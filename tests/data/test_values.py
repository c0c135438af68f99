"""What the trainer sees has the data's channels, depth and ranges."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from tests.data.samples import fields
from tests.harness import config_of, pictures
from wgan import UserError
from wgan.core.sampler import BatchSampler
from wgan.data.load import load_data
from wgan.model import Model
from wgan.networks.adapter import Adapter

BY_CHANNEL = (1, -1, 1, 1)


def config(name, root, *overrides):
    return config_of(f"data={name}", f"data.root={root}", "data.size=16", *overrides)


def load(array, *overrides):
    np.save("a.npy", array)
    return load_data(config("array", "a.npy", *overrides).data)


def load_folder(*overrides):
    return load_data(config("folder", ".", *overrides).data)


def in_units(data, images=None):
    images = torch.from_numpy(
        data.images / np.iinfo(data.images.dtype).max if images is None else images
    )
    nothing = Adapter(torch.nn.Identity(), (), (), shipped=True)
    return (
        Model(nothing, None, config_of().model, data.info, None, False).denormalize(images).numpy()
    )


def test_what_the_trainer_sees_goes_back_to_the_input():
    random = np.random.default_rng(0)
    dtypes = "u1 i1 u2 >u2 i2 i4 u4 i8 f2 f4 >f4 f8 bool".split()  # noqa: SIM905
    for trial in range(130):
        dtype, channels = np.dtype(dtypes[trial % len(dtypes)]), int(random.integers(1, 17))
        channels = channels if trial % 2 else int(random.integers(1, 5))
        values = fields(channels, 3, (18, 20), trial)
        if dtype.kind == "f" and trial % 5:
            scale = 10 ** random.uniform(-3, 3, channels).reshape(BY_CHANNEL)
            values = (values + random.uniform(-9, 9, channels).reshape(BY_CHANNEL)) * scale
        elif dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            values = low + values * random.uniform(0.2, 0.99, channels).reshape(BY_CHANNEL) * (
                high - low
            )
        values = (values > 0.5 if dtype.kind == "b" else values).astype(dtype)
        layouts = [values, values.transpose(0, 2, 3, 1).copy(), np.asfortranarray(values)]
        layouts += [values[:, 0]] * (channels == 1)
        name = ["a.npy", "a.npz"][random.integers(2)]
        (np.save if name == "a.npy" else np.savez)(name, layouts[random.integers(len(layouts))])

        run = config("array", name, "data.size=[18,20]", "train.batch_size=3")
        run = run.replace(data=run.data.replace(size=(18, 20)))
        data = load_data(run.data)
        sampler = BatchSampler(run, data, torch.device("cpu"), torch.float32)
        seen = sampler.for_critic(0, 0).images.double().numpy() / 255
        expected = values[sampler.order].astype(np.float64) * (255 if dtype.kind == "b" else 1)
        spans = np.ptp(data.info.units or [(0, 255)], axis=1).reshape(BY_CHANNEL)
        assert seen.shape == expected.shape
        assert (abs(in_units(data, seen) - expected) <= spans / 65_535).all(), (dtype, channels)
        assert data.images.itemsize == (1 if dtype in (np.uint8, bool) else 2)


def test_resizing_keeps_the_depth():
    faint = np.linspace(0, 0.001, 12).reshape(12, 1, 1) + np.zeros((12, 40, 50))
    assert abs(in_units(load(faint)) - faint[:, None, :16, :16]).max() < 1 / 65_535


@pytest.mark.parametrize(
    ("shape", "channels"), [((5, 16, 20), 5), ((20, 16, 6), 6), ((7, 16, 7), 7), ((16, 16, 16), 16)]
)
def test_the_channels_are_the_smaller_end_axis_or_the_last(shape, channels):
    last = shape[2] == channels
    array = np.zeros((2, *shape), np.uint8) + np.arange(channels, dtype=np.uint8).reshape(
        -1 if last else (-1, 1, 1)
    )
    assert (load(array).images == np.arange(channels).reshape(BY_CHANNEL)).all()


@pytest.mark.parametrize(
    ("scales", "offset", "dtype", "count"),
    [
        ((4000, 3000, 500), 0, np.uint16, 1),
        ((2, 1, 0.3), -1, float, 1),
        ((255, 200, 30), 0, float, 1),
        ((4000, 3000, 300), 0, np.uint16, 3),  # the last spans under a tenth
        ((255, 200, 20), 0, float, 3),
        ((4, 3, 2), -2, float, 3),  # as if normalised one by one
        ((4000, 3000), 0, np.uint16, 2),
    ],
)
def test_only_a_colour_picture_has_one_range(scales, offset, dtype, count):
    array = (fields(len(scales)) * np.reshape(scales, BY_CHANNEL) + offset).astype(dtype)
    units = load(array).info.units
    assert len(set(units)) == count and np.max(units) == array.max()


@pytest.mark.parametrize(
    ("outside", "is_unit"),
    [([-0.25, 1.25], True), ([1.1] * 9, True), ([1.1] * 10, False), ([-0.3], False)],
)
def test_a_few_floats_just_outside_0_and_1_are_clipped(outside, is_unit):
    array = fields(3)  # 9,216 values
    array[0, 0, 0, : len(outside)] = outside
    data = load(array)
    assert (set(data.info.units) == {(0, 1)}) == is_unit
    assert abs(in_units(data) - (array.clip(0, 1) if is_unit else array)).max() < 2e-5


@pytest.mark.parametrize("markers", [[-9999], [9999], [-9999, 9999], [-3.4e38]])
@pytest.mark.parametrize("channels", [1, 2])
def test_a_marker_for_no_data_is_named_with_a_range_that_works(markers, channels):
    array = 15 + 10 * fields(channels)
    array[3, -1, 0, : len(markers)] = markers
    with pytest.raises(UserError, match=r"data\.range") as error:
        load(array)
    assert all(f"{marker:g}" in str(error.value) for marker in markers)
    clipped = load(array, str(error.value).split("'")[1])
    assert abs(in_units(clipped) - array.clip(15, 25)).max() < 0.03


def test_masks_sparse_data_and_a_constant_channel_are_kept():
    noise = fields(2)
    constant = np.stack([5 * noise[:, 0], np.full_like(noise[:, 0], 300)], 1)
    for array in (
        (noise > 0.99) * 7.0,
        (3 * noise).astype(int),
        (noise > 0.99) * noise[::-1] * 50,
        constant,
    ):
        assert abs(in_units(load(array)) - array).max() < 1e-3


def test_a_range_for_each_channel():
    array = 10 * fields(2)
    data = load(array, "data.range=[[0,5],[-10,10]]")
    assert data.info.units == ((0, 5), (-10, 10)) and in_units(data)[:, 0].max() == 5
    with pytest.raises(UserError, match="has 3 ranges, but the run has 2 channels"):
        load(array, "data.range=[[0,5],[0,6],[0,7]]")


def test_an_arrays_last_channel_is_transparency_only_if_grey_or_colour_is_asked_for():
    array = np.zeros((2, 16, 16, 4), np.uint8)
    assert not load(array).images.any() and not load(array, "data.channels=4").images.any()
    for count, asked in (4, 3), (4, 1), (2, 3), (2, 1):
        images = load(array[..., :count], f"data.channels={asked}").images
        assert images.shape[1] == asked and (images == 255).all()


@pytest.mark.parametrize(("has", "asked"), [(6, 3), (6, 1), (3, 4), (1, 2), (4, 2), (2, 4)])
def test_other_counts_do_not_convert(has, asked):
    with pytest.raises(UserError, match=f"data.channels is {asked}, but the pictures have {has}"):
        load(fields(has), f"data.channels={asked}")


def test_grey_stays_grey_and_a_mixed_folder_is_colour():
    colour = pictures(1, (16, 16))[0]
    grey = Image.fromarray(colour[..., 0])
    grey.save("a.png")
    grey.convert("LA").save("b.png")
    grey.quantize(256).save("c.png")
    assert np.array_equal(load_folder().images, np.stack([colour[None, ..., 0]] * 3))
    Image.fromarray(colour).save("d.png")
    images = load_folder().images.transpose(0, 2, 3, 1)
    assert np.array_equal(images[3], colour) and (images[0] == colour[..., :1]).all()
    tifffile.imwrite("e.tif", np.zeros((5, 16, 16), np.uint8))
    with pytest.raises(UserError, match=r"a\.png has 1.*d\.png has 3.*e\.tif has 5"):
        load_folder()


@pytest.mark.parametrize("white", [255, 65535])
def test_a_files_transparency_is_kept_by_four_channels(white):
    rgba = (white * fields(4, 1)[0]).astype(np.min_scalar_type(white))
    Path("b.png").write_bytes(imagecodecs.png_encode(rgba.transpose(1, 2, 0).copy()))
    Path("a.png").write_bytes(imagecodecs.png_encode(rgba[:3].transpose(1, 2, 0).copy()))
    assert load_folder().info.channels == 3
    opaque, kept = in_units(load_folder("data.channels=4"))
    assert abs(kept - rgba).max() < 0.6 and (opaque[3] == white).all()


def test_8_bits_are_laid_on_white_as_pillow_does_it():
    grey, alpha = np.meshgrid(*[np.arange(256, dtype=np.uint8)] * 2)
    Image.fromarray(np.dstack([grey, alpha])).save("a.png")
    white = Image.new("RGBA", (256, 256), "white")
    expected = Image.alpha_composite(white, Image.open("a.png").convert("RGBA"))
    run = config_of("data=folder", "data.root=.", "data.size=256")
    assert np.array_equal(load_data(run.data).images[0, 0], np.asarray(expected)[..., 0])


GREY = {"photometric": "minisblack"}
TIFFS = {
    "planes": lambda bands: tifffile.imwrite("a.tif", bands, planarconfig="separate", **GREY),
    "pixels": lambda bands: tifffile.imwrite(
        "a.tif", bands.transpose(1, 2, 0), planarconfig="contig", **GREY
    ),
    "pages": lambda bands: tifffile.imwrite("a.tif", bands, **GREY),
    "channels last": lambda bands: tifffile.imwrite("a.tif", bands.transpose(1, 2, 0), **GREY),
    "ImageJ": lambda bands: tifffile.imwrite(
        "a.tif", np.stack([bands, 0 * bands]), imagej=True, metadata={"axes": "ZCYX"}, **GREY
    ),
}


@pytest.mark.parametrize("layout", TIFFS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_a_tiff_keeps_all_its_bands(layout, dtype):
    for count in 2, 3, 4, 13:
        bands = (200 * fields(count, 1)[0]).astype(dtype)
        TIFFS[layout](bands)
        assert abs(in_units(load_folder())[0] - bands).max() < 0.01


def test_a_colour_tiff_keeps_its_infrared():
    bands = pictures(1, (16, 16))[0][..., [0, 1, 2, 0]]
    tifffile.imwrite("a.tif", bands, photometric="rgb", extrasamples=[0])
    assert np.array_equal(load_folder().images[0], bands.transpose(2, 0, 1))


@pytest.mark.parametrize(("magic", "channels"), [("P2", 1), ("P3", 3), ("P5", 1), ("P6", 3)])
@pytest.mark.parametrize("most", [1023, 65535])
def test_a_deep_pnm_keeps_its_values(magic, channels, most):
    values = (400 * fields(channels, 1)[0].transpose(1, 2, 0)).astype(">u2")
    content = values.tobytes() if magic > "P4" else " ".join(map(str, values.flat)).encode()
    Path("a.pnm").write_bytes(f"{magic}\n# a comment\n16 16\n{most}\n".encode() + content)
    assert abs(in_units(load_folder())[0] - values.transpose(2, 0, 1)).max() < 0.01


@pytest.mark.parametrize("shape", [(4, 16, 16), (1, 6, 16, 16)])
def test_a_tiff_that_tifffile_tags_by_itself_keeps_its_bands(shape):
    """It calls a fourth band transparency, whatever that holds."""
    bands = np.random.default_rng(0).normal(0, 10, shape).astype(np.float32)
    tifffile.imwrite("a.tif", bands, **({"photometric": "rgb"} if shape[0] == 4 else {}))
    assert abs(in_units(load_folder(f"data.channels={shape[-3]}")) - bands).max() < 0.01


@pytest.mark.parametrize("shape", [(20, 32, 32), (32, 32, 20)])
def test_a_tiff_with_too_many_bands_is_refused(shape):
    tifffile.imwrite("a.tif", np.zeros(shape, np.uint16))
    with pytest.raises(UserError, match="20 channels, and the limit is 16"):
        load_folder()


@pytest.mark.parametrize("channels", [2, 3])
def test_a_faint_channel_among_floats_in_0_and_1_gets_a_warning(channels):
    array = fields(channels)
    array[:, 1] /= 1000
    assert "channel 1 is nearly black. Give data.range" in load(array).notes[-1]
