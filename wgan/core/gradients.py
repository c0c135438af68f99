"""`log.gradients`: a running average of the gradient at each convolution's output channels.

Summed over batch and pixels, that gradient equals the gradient of the bias. So it is read from the
bias after the devices' gradients are reduced. A hook would not do: DataParallel loses its writes.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

DECAY = 0.99


class GradientAverages:
    def __init__(self, network: nn.Module, enabled: bool) -> None:
        self.biases = {
            name: _bias_of(layer)
            for name, layer in network.named_modules()
            if enabled and isinstance(layer, _ConvNd) and _is_trained(layer)
        }
        self.averages = {name: torch.zeros_like(bias) for name, bias in self.biases.items()}

    def update(self, scale: Tensor) -> None:
        """Add the current gradients. `scale` is fp16's loss scale, which they include."""
        for name, bias in self.biases.items():
            if bias.grad is not None:
                average, gradient = self.averages[name], bias.grad / scale
                average.lerp_(torch.where(gradient.isfinite().all(), gradient, average), 1 - DECAY)


def _is_trained(layer: _ConvNd) -> bool:
    weights = layer.parameters() if layer.bias is None else [layer.bias]
    return any(weight.requires_grad for weight in weights)


def _bias_of(layer: _ConvNd) -> Tensor:
    """Return the layer's bias.

    A layer without one gets zeros that are neither trained nor saved.
    """
    if layer.bias is None:
        layer.bias = nn.Parameter(next(layer.parameters()).new_zeros(layer.out_channels))
        layer.register_state_dict_post_hook(_hide_bias)
        layer.register_load_state_dict_pre_hook(_supply_bias)
    return layer.bias


def _hide_bias(layer: _ConvNd, state: dict[str, Any], prefix: str, *_: Any) -> None:
    del state[f"{prefix}bias"]


def _supply_bias(layer: _ConvNd, state: dict[str, Any], prefix: str, *_: Any) -> None:
    state[f"{prefix}bias"] = layer.bias
