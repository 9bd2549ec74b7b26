"""The two factors of a gated product, of which the library gives only the product."""

from collections.abc import Callable

import torch

# Added to a sum in FP32, it leaves no trace of the sum. Multiplying and dividing by it round nothing.
_HUGE = 2.0**60


def gate_and_up(product: Callable[[torch.Tensor], torch.Tensor], bias: torch.Tensor) -> torch.Tensor:
    """The gate's columns, then the up projection's. A huge bias makes one factor a constant, which leaves the other.

    `product` takes a bias, and gives gate * up in float32 without an activation.
    """
    half, factors = bias.shape[-1] // 2, []
    for other in (slice(half, None), slice(half)):
        changed = bias.to(torch.float32, copy=True)
        changed[..., other] = _HUGE
        factors.append(product(changed))
    return torch.cat(factors, 1).div_(_HUGE)
