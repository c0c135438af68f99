"""Files as people have them, and held-out pictures."""

import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.data.samples import fields
from tests.harness import arguments, config_of, gap, last, pictures, state, summary, write_images
from wgan import UserError
from wgan.data.load import load_data

GREY, LABELS = pictures(size=(16, 16))[..., 0], np.arange(12) % 2


def load(root, *overrides, name="array"):
    words = f"data={name}", f"data.root={root}", "data.size=16"
    return load_data(config_of(*words, *overrides).data)


@pytest.mark.parametrize(
    "names",
    [
        "x_train y_train",
        "X_train Y_train",
        "X y",
        "images label",
        "x_train y",
        "data labels",
        "arr_0 arr_1",
        "train_images train_labels",
    ],
)
@pytest.mark.parametrize("images", [GREY, GREY.reshape(12, -1)], ids=["square", "flat"])
def test_the_usual_names_of_a_npz(names, images):
    np.savez("a.npz", **dict(zip(names.split(), (images, LABELS), strict=True)))
    data = load("a.npz")
    assert np.array_equal(data.images[:, 0], GREY) and np.array_equal(data.labels, LABELS)
    assert any("16×16" in note for note in data.notes) == (images.ndim == 2)


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": GREY, "data": GREY},
        {"u": GREY, "v": GREY},
        {"u": GREY, "x_test": GREY},
        {"arr_0": GREY, "arr_1": GREY},
        {"arr_0": LABELS, "arr_1": GREY},
        {"arr_0": GREY, "arr_1": LABELS, "arr_2": GREY},
    ],
)
def test_unclear_arrays_are_listed(arrays):
    np.savez("a.npz", **arrays)
    with pytest.raises(UserError, match=".*".join([*arrays, "not clear"])):
        load("a.npz")


def dicts(keys, root=None):
    *images, label = keys.split("-")
    pairs = zip(GREY, LABELS, strict=True)
    return [dict.fromkeys(images, image) | {label: y} for image, y in pairs]


def with_channels(channels):
    return fields(channels)


def test_the_usual_keys_of_a_dataset():
    def of(target, *words):
        return load_data(
            config_of("data=dataset", f"data._target_={__name__}.{target}", *words).data
        )

    for keys in "img-labels", "pixel_values-label", "img-image-label":
        data = of("dicts", f"+data.keys={keys}", "data.size=16")
        assert np.array_equal(data.images[:, 0], GREY) and np.array_equal(data.labels, LABELS)
    with pytest.raises(UserError, match=r"'img', 'pixel_values', 'label'.*not clear"):
        of("dicts", "+data.keys=img-pixel_values-label")
    assert of("with_channels").info.channels == 3
    with pytest.raises(UserError, match="passed as `root`"):
        of("with_channels", "data.test_root=test")


@pytest.mark.parametrize(
    ("name", "kind", "write"),
    [
        ("it's.csv", "CSV", lambda path: np.savetxt(path, GREY.reshape(12, -1), "%d", ",")),
        ("a.pt", "PyTorch", lambda path: torch.save(torch.tensor(GREY), path)),
    ],
)
def test_the_lines_that_convert_another_format_work(name, kind, write):
    write(name)
    config = config_of("data=array", "data.root=x").data.replace(root=name)
    with pytest.raises(UserError, match=kind) as error:
        load_data(config)
    exec(textwrap.dedent(str(error.value).partition("\n")[2]))
    assert np.allclose(
        load("images.npy").images[:, 0] / load("images.npy").images.max(), GREY / 255
    )


@pytest.mark.parametrize(("name", "source"), [("a.nc", "array"), ("a.h5", "folder")])
def test_hdf5_is_named(refused, name, source):
    Path(name).write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99))
    words = arguments(f"data={source}", f"data.root={name}")
    assert "ickle" not in refused("is an HDF5 file.*import h5py", "train", *words)


def test_held_out_pictures_get_the_training_sets_ranges():
    train = 10 * fields(2)
    np.savez("a.npz", x_train=train, x_test=2 * train)
    np.save("train.npy", train)
    np.save("test.npy", 2 * train)
    alone, data = load("train.npy"), load("a.npz")
    assert (data.info.fingerprint, data.info.units) == (alone.info.fingerprint, alone.info.units)
    assert np.allclose(data.held_out / 65535, (2 * train / 10).clip(0, 1), atol=5e-3)
    np.savez("b.npz", x_test=2 * train, y_test=LABELS)
    for test in "test.npy", "a.npz", "b.npz":
        assert np.array_equal(load("train.npy", f"data.test_root={test}").held_out, data.held_out)
    for other, message in (fields(3), "3 channels of floats"), (train.astype(int), "of integers"):
        np.save("test.npy", other)
        with pytest.raises(UserError, match=rf"data\.test_root: .*{message}"):
            load("train.npy", "data.test_root=test.npy")


def test_held_out_pictures_change_only_their_own_scores(train, wgan):
    words = ("data=folder", f"data.root={write_images('train', 24, 'ab')}", "data.size=16")
    words += ("model.conditional=true", "log.evaluate_every=2")
    plain = train(*words, folder="plain")
    runs = [
        train(*words, f"data.test_root={write_images(f'test{seed}', seed=seed)}", folder=str(seed))
        for seed in (1, 2)
    ]
    first, second = (summary(run)["quality"] for run in runs)
    assert first["sliced_wasserstein_test"] != second["sliced_wasserstein_test"]
    assert summary(plain)["quality"].items() <= first.items()
    assert f"{first['sliced_wasserstein_test']:.2f}" in (runs[0] / "train.log").read_text()
    assert gap(state(plain), state(runs[0])) == 0
    assert last(runs[0])["config"]["data"]["test_root"] == str(Path("test1").resolve())

    Path("test1").rename("moved")
    assert "--test-root" in wgan("evaluate", runs[0]).output
    assert wgan("evaluate", runs[0], "--test-root", "").status == 0
    assert "sliced_wasserstein_test" in wgan("evaluate", runs[0], "--test-root", "moved").output


def test_held_out_pictures_may_not_lie_among_the_others(refused):
    write_images("all", classes=("train", "test"))
    refused(
        "overlap", "train", *arguments("data=folder", "data.root=all", "data.test_root=all/test")
    )
    refused("test images of its own", "train", *arguments("data.test_root=all"))


@pytest.mark.parametrize(
    ("extra", "note"),
    [
        ({"y": np.arange(16)}, "`y` has the shape (16,)"),
        ({"y": LABELS.astype(object)}, "`y` holds Python objects"),
        ({"x_test": GREY / 255}, "1 channel of floats"),
        ({"x_test": GREY[:0]}, "shape (0, 16, 16)"),
    ],
)
def test_an_array_that_nobody_has_asked_for_does_not_stop_the_run(extra, note):
    np.savez("a.npz", images=GREY, **extra)
    data = load("a.npz")
    assert data.labels is None and data.held_out is None and note in data.notes[-1]


@pytest.mark.parametrize(("train", "test"), [(GREY / 255, GREY * 1.0), (GREY * 1.0, GREY / 255)])
def test_held_out_pictures_in_other_units_get_a_warning(train, test):
    np.savez("a.npz", x_train=train, x_test=test)
    assert "same units" in load("a.npz").notes[-1]
