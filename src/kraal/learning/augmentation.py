"""Small changes to observations, which keep a network from learning each one by heart."""

import torch
from torch import Tensor


def shifted(
    pictures: Tensor,  # [N, C, H, W]
    shifts: Tensor,  # [N, 2] whole pixels, down and to the right
) -> Tensor:  # [N, C, H, W]
    """Move each picture, and repeat its edges (Kostrikov et al. 2020, arXiv:2004.13649)."""
    count, channels, height, width = pictures.shape
    each, rows, columns = (torch.arange(n, device=shifts.device) for n in (count, height, width))
    rows = (rows - shifts[:, :1]).clamp(0, height - 1) + each[:, None] * height
    columns = (columns - shifts[:, 1:]).clamp(0, width - 1)
    sources = (rows[:, :, None] * width + columns[:, None]).flatten()
    pixels = pictures.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, sources)
    return pixels.view(count, height, width, channels).permute(0, 3, 1, 2)
