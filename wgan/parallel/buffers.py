"""Makes several passes write the buffers as one pass would."""

from collections.abc import Iterator

from torch import Tensor, nn

from wgan.data.batch import Batch


def from_same_buffers(module: nn.Module, pieces: list[Batch]) -> Iterator[Batch]:
    """Yield each piece with the module's buffers as they are now, and keep what the first wrote.

    Values go into the original tensors, even if `forward` replaces a buffer. A graph needs that.
    """
    buffers = [
        (layer, name, buffer.detach())
        for layer in module.modules()
        for name, buffer in layer.named_buffers(recurse=False)
    ]

    def read() -> list[Tensor]:
        return [layer.get_buffer(name).detach().clone() for layer, name, _ in buffers]

    start, kept = read() if pieces[1:] else [], None
    for piece in pieces:
        yield piece
        kept = kept or read()
        values = kept if piece is pieces[-1] else start
        for (layer, name, buffer), value in zip(buffers, values, strict=True):
            setattr(layer, name, buffer.detach().copy_(value))
