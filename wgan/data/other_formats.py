"""Names the files that `data.root` does not take, and shows how to convert them."""

from pathlib import Path

from wgan import UserError

HDF5 = """import h5py, numpy
file = h5py.File({path!r})
print(list(file))  # choose the images from these
numpy.save("images.npy", file["images"][:])"""
TABLE = """import numpy
rows = numpy.loadtxt({path!r}, delimiter={delimiter!r})  # after a header line: skiprows=1
numpy.save("images.npy", rows)  # without a first column of labels: rows[:, 1:]"""
TORCH = """import numpy, torch
images = torch.load({path!r}, map_location="cpu")  # of a dict or a pair, take the images
numpy.save("images.npy", images.numpy())"""


def refuse_other_format(path: Path, start: bytes) -> None:
    """Raise an error for an HDF5, CSV or torch file. `start` holds the file's first bytes."""
    suffix = path.suffix.lower()
    if start.startswith(b"\x89HDF") or suffix in (".h5", ".hdf5"):
        kind, lines = "an HDF5 file", HDF5
    elif suffix in (".csv", ".tsv"):
        kind, lines = f"a {suffix[1:].upper()} file", TABLE
    elif suffix in (".pt", ".pth"):
        kind, lines = f"a PyTorch {suffix} file", TORCH
    else:
        return
    code = lines.format(path=str(path), delimiter="\t" if suffix == ".tsv" else ",")
    indented = "".join(f"\n  {line}" for line in code.splitlines())
    raise UserError(
        f"data.root: {path} is {kind}. Convert it with these lines of Python, and then train with "
        f"data=array data.root=images.npy:{indented}"
    )
