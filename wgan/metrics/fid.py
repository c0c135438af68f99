"""The standard FID and KID, in Inception's features, through torch-fidelity."""

import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wgan import UserError
from wgan.data.dataset import Dataset
from wgan.data.levels import to_levels, to_unit
from wgan.model import Model

SAMPLES = 50_000
KID_SUBSET = 1000


class _Images(torch.utils.data.Dataset[Tensor]):
    """Images as torch-fidelity takes them: uint8, with three channels."""

    def __init__(self, images: np.ndarray) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Tensor:
        image = torch.from_numpy(self.images[index].copy())
        return to_levels(to_unit(image), torch.uint8).expand(3, -1, -1)


def fid_and_kid(model: Model, data: Dataset, count: int, weights: Path | None) -> dict[str, float]:
    """Compute both for the first `count` samples of seed 0, against all training images."""
    try:
        import torch_fidelity
    except ImportError:
        raise UserError('--fid needs the extra: pip install ".[fid]" in the clone.') from None
    advice = "Give --fid-weights FILE, with torch-fidelity's weights-inception-2015-12-05 file."
    try:
        if weights:  # reject a pickle with code, which torch-fidelity would run
            torch.load(weights, "cpu", weights_only=True)
        torch_fidelity.utils.create_feature_extractor(
            "inception-v3-compat", ["2048"], False, feature_extractor_weights_path=weights
        )
    except (OSError, RuntimeError, TypeError, EOFError, KeyError, pickle.UnpicklingError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise UserError(f"Inception's weights cannot be loaded ({cause}). {advice}") from None

    labels = None
    if model.classes and data.labels is not None:  # draw classes as often as in the data
        labels = torch.from_numpy(
            np.resize(np.random.default_rng(0).permutation(data.labels), count)
        )
    # torch-fidelity takes no device, and uses the current GPU.
    with tempfile.TemporaryFile() as file, torch.cuda.device_of(model.weight):
        for batch in model.stream(count, 0, labels):
            file.write(to_levels(batch, torch.uint8).numpy().tobytes())
        file.flush()
        found = torch_fidelity.calculate_metrics(
            input1=_Images(np.memmap(file, np.uint8, "r", shape=(count, *data.info.shape))),
            input2=_Images(data.images),
            fid=True,
            kid=True,
            kid_subset_size=min(KID_SUBSET, count, len(data.images)),
            feature_extractor_weights_path=weights,
            cuda=model.weight.is_cuda,
            cache=False,
            save_cpu_ram=True,  # no worker processes
            verbose=sys.stderr.isatty(),
        )
    return {
        "fid": found["frechet_inception_distance"],
        "kid": found["kernel_inception_distance_mean"],
        "kid_deviation": found["kernel_inception_distance_std"],
        "fid_samples": count,
        "fid_real_images": len(data.images),
    }
