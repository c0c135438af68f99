"""The same pictures are the same data from every source."""

import hashlib
import pickle
import sys
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from tests.harness import arguments, config_of, gap, last, pictures, state, write_images
from wgan import UserError
from wgan.data.load import load_data

PICTURES, LABELS = pictures(), np.repeat([0, 1], 6)
FIRST = PICTURES.transpose(0, 3, 1, 2)


def load(*overrides):
    return load_data(config_of(*overrides, "data.size=16").data)


@pytest.fixture
def folder():
    for i, picture in enumerate(PICTURES):
        Path(f"images/{LABELS[i]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(f"images/{LABELS[i]}/{i:02d}.png")
    return load("data=folder", "data.root=images")


@pytest.mark.parametrize(
    "images",
    [
        PICTURES,
        FIRST,
        np.asfortranarray(FIRST),
    ],
)
@pytest.mark.parametrize(
    "labels", [LABELS, LABELS[:, None].astype(float), LABELS.astype(bytes), np.eye(2)[LABELS]]
)
def test_an_array_in_any_form(folder, images, labels):
    np.savez_compressed("a.npz", images=images, labels=labels)
    found = load("data=array", "data.root=a.npz")
    assert (found.info.fingerprint, found.info.classes) == (folder.info.fingerprint, ("0", "1"))


@pytest.mark.parametrize(
    "images",
    [
        PICTURES / np.float32(255),
        FIRST / 127.5 - 1,
        PICTURES.astype(np.int64),
        np.pad(PICTURES.astype(np.uint16) * 16, [(0, 0)] * 3 + [(0, 1)], constant_values=4095),
    ],
)
def test_a_deeper_copy_has_the_same_levels(images):
    np.save("a.npy", images)
    config = config_of("data=array", "data.root=a.npy", "data.size=[20,24]", "data.channels=3")
    assert np.array_equal(load_data(config.data).images, FIRST.astype(np.uint16) * 257)


def test_a_nearly_black_set_gets_a_warning():
    np.save("masks.npy", PICTURES % 2)
    assert "nearly black, from 0 to 1 of 255" in load("data=array", "data.root=masks.npy").notes[-1]


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_an_array_is_not_read_into_memory(monkeypatch, name):
    grey = np.tile(PICTURES[..., 0], (10, 16, 16))
    (np.save if name == "a.npy" else np.savez)(name, grey)
    monkeypatch.setattr("wgan.data.numpy_file.CHUNK_BYTES", 2**18)
    monkeypatch.setattr("wgan.data.conversion.usable_cores", lambda: 2)
    load("data=array", f"data.root={name}", "data.channels=3")  # for the imports
    tracemalloc.start()
    found = load("data=array", f"data.root={name}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.images.shape == (120, 1, 16, 16) and peak < grey.nbytes / 2


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": np.array([Path()] * 3)}, "Pickles are not read"),
        ({"images": np.zeros((5, 785))}, r"shape \(5, 785\)"),
        ({"images": np.zeros((5, 17, 20, 20))}, "1 to 16 channels"),
        ({"images": PICTURES[0]}, r"shape \(20, 24, 3\)"),
        ({"images": PICTURES, "labels": LABELS[1:]}, r"`labels` has the shape \(11,\)"),
        ({"images": np.full((5, 20, 20), np.nan)}, "NaN"),
        ({"images": np.full((5, 20, 20), 7.0)}, "are alike"),
    ],
)
def test_a_bad_array_is_named(arrays, message):
    np.savez("a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        load("data=array", "data.root=a.npz")


def pairs():
    return [
        (Image.fromarray(picture), label) for picture, label in zip(PICTURES, LABELS, strict=True)
    ]


def dicts():
    return [
        {"image": picture, "label": int(label)}
        for picture, label in zip(PICTURES, LABELS, strict=True)
    ]


def tensors():
    return torch.utils.data.TensorDataset(torch.tensor(FIRST), torch.tensor(LABELS))


def alone(count=12):
    return torch.tensor(FIRST[:count])


class Reusing:
    """It fills one array for every item, and its `classes` are no names."""

    classes = 2
    buffer = np.empty_like(PICTURES[0])

    def __len__(self):
        return len(PICTURES)

    def __getitem__(self, index):
        self.buffer[:] = PICTURES[index]
        return self.buffer, LABELS[index]


def texts():
    return ["a cat"]


def stream():
    return iter(PICTURES)


@pytest.mark.parametrize(
    "target",
    [
        f"{__name__}.pairs",
        f"{__name__}.dicts",
        f"{__name__}.tensors",
        f"{__name__}.Reusing",
        "torchvision.datasets.ImageFolder data.root=images",
    ],
)
def test_a_dataset_in_any_form(folder, target):
    found = load("data=dataset", *f"data._target_={target}".split())
    assert (found.info.fingerprint, found.info.classes) == (folder.info.fingerprint, ("0", "1"))


def test_a_dataset_takes_keywords_and_is_read_again_by_a_new_run(folder, monkeypatch):
    words = ("data=dataset", f"data._target_={__name__}.alone", "+data.count=5")
    assert np.array_equal(load(*words).images, folder.images[:5]) and load(*words).labels is None
    monkeypatch.setattr(sys.modules[__name__], "FIRST", FIRST[1:])
    assert np.array_equal(load(*words).images, folder.images[1:6])


@pytest.mark.parametrize(
    ("name", "message"), [("texts", "item 0 of the Dataset is a str"), ("stream", "__len__")]
)
def test_a_bad_dataset_is_named(refused, name, message):
    refused(message, "train", *arguments("data=dataset", f"data._target_={__name__}.{name}"))


def test_each_source_trains_to_the_same_bits_and_a_dataset_needs_consent(folder, train, refused):
    np.savez("a.npz", images=FIRST, labels=LABELS)
    common = (
        "data.size=[16,20]",
        "model.conditional=true",
        "parallel.exact=true",
        "parallel.micro_batch=5",
    )
    expected = state(train(*common, "data=folder", "data.root=images", folder="a"))
    assert gap(expected, state(train(*common, "data=array", "data.root=a.npz", folder="b"))) == 0
    run = train(*common, "data=dataset", f"data._target_={__name__}.dicts", "parallel=ddp")
    assert gap(expected, state(run)) == 0
    refused("data._target_=.*trust=true", "train", f"resume={run}", "train.iterations=5")
    refused("data._target_=.*--trust", "evaluate", run)


@pytest.fixture
def cifar(monkeypatch, tmp_path):
    """Stand-in batches in the published layout, with their checksums in place of the real ones."""
    images, source = pictures(size=(32, 32)), torchvision.datasets.CIFAR10
    folder = Path("cifar", source.base_folder)
    folder.mkdir(parents=True)

    def write(name, content):
        (folder / name).write_bytes(pickle.dumps(content))
        return [name, hashlib.md5((folder / name).read_bytes()).hexdigest()]

    def batch(name, rows):
        return write(
            name,
            {
                "data": images[rows].transpose(0, 3, 1, 2).reshape(-1, 3072),
                "labels": [i % 2 for i in rows],
            },
        )

    monkeypatch.setattr(
        source, "train_list", [batch("data_batch_1", range(5)), batch("data_batch_2", range(5, 10))]
    )
    monkeypatch.setattr(source, "test_list", [batch("test_batch", range(10, 12))])
    name, md5 = write("batches.meta", {"label_names": ["airplane", "automobile"]})
    monkeypatch.setattr(source, "meta", {"filename": name, "key": "label_names", "md5": md5})
    with tarfile.open(source.filename, "w:gz") as archive:
        archive.add(folder, source.base_folder)
    monkeypatch.setattr(source, "url", Path(source.filename).resolve().as_uri())
    monkeypatch.setattr(
        source, "tgz_md5", hashlib.md5(Path(source.filename).read_bytes()).hexdigest()
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return images.transpose(0, 3, 1, 2)


@pytest.mark.parametrize(
    "where", ["data.root=cifar", "data.root=cifar/cifar-10-batches-py", "data.download=true"]
)
def test_cifar10_from_a_folder_or_a_download(cifar, where):
    data = load_data(config_of("data=cifar10", where).data)
    assert np.array_equal(data.images, cifar[:10]) and np.array_equal(data.held_out, cifar[10:])
    assert data.info.classes == ("airplane", "automobile") and data.labels.tolist() == [0, 1] * 5


def test_cifar10_that_is_missing_or_damaged_is_named(cifar, refused):
    refused("CIFAR-10 is not in .*data.download is false", "train", *arguments("data=cifar10"))
    Path("cifar/cifar-10-batches-py/data_batch_1").write_bytes(b"half")
    refused("holds no whole CIFAR-10", "train", *arguments("data=cifar10", "data.root=cifar"))


@pytest.mark.slow
def test_the_cifar_recipe_runs_in_every_mode(train):
    write_images("images")
    narrow = [f"model.{role}.filters=8" for role in ("generator", "critic")]
    common = (
        "experiment=paper_cifar10",
        "data=folder",
        "data.root=images",
        "precision=fp64",
        *narrow,
    )
    runs = [
        train(*common, "train.iterations=2", f"parallel={mode}", folder=mode)
        for mode in ("single", "dp", "ddp")
    ]
    assert all(gap(last(runs[0])["critic"], last(run)["critic"]) < 1e-8 for run in runs[1:])
