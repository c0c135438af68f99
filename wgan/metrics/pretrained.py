"""Features of a pretrained vision model, for images other than MNIST's."""

from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional as F

SIDE = 112  # a quarter of the work of DINOv2's usual 224, and more than most runs' images have
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Unavailable(Exception):
    """Quality cannot be measured. The message says why, and what would help."""


class PretrainedFeatures(nn.Module):
    """Images N×C×H×W in [0, 1] to features N×F, and no logits."""

    def __init__(self, name: str) -> None:
        super().__init__()
        try:
            import transformers
        except ImportError:
            raise Unavailable(
                'they need the extra: pip install ".[pretrained]" in the clone'
            ) from None
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        folder = name if Path(name).is_dir() else _download(name)
        advice = "It takes a DINOv2 model's name or folder"
        try:
            model, found = transformers.Dinov2Model.from_pretrained(
                folder, use_safetensors=True, output_loading_info=True
            )
        except Exception as error:  # the readers raise many kinds
            cause = str(error).strip().partition("\n")[0]
            raise Unavailable(
                f"log.feature_model={name} cannot be loaded ({cause}). {advice}"
            ) from None
        if found["missing_keys"]:  # those weights would be random
            raise Unavailable(f"log.feature_model={name} is another kind of model. {advice}")
        self.model = model.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, None]:
        images = F.interpolate(images, SIDE, mode="bicubic", antialias=True).expand(-1, 3, -1, -1)
        mean, std = (images.new_tensor(v)[:, None, None] for v in (IMAGENET_MEAN, IMAGENET_STD))
        return self.model(pixel_values=(images - mean) / std).pooler_output, None


def _download(name: str) -> str:
    """Return the folder of a model from the Hugging Face Hub.

    A saved config chooses the name, so only weights are fetched. Given a name without safetensors,
    transformers itself would ask the Hub to convert it.
    """
    from huggingface_hub import snapshot_download  # which transformers depends on

    try:
        return snapshot_download(name, allow_patterns=["config.json", "model*.safetensors*"])
    except Exception:  # the Hub's client raises many kinds, with messages of several lines
        raise Unavailable(f"{name} cannot be downloaded. Check the name and the network") from None
