"""A 4-bit replacement for nn.Linear, and the epilogue. Both work under autograd, torch.compile and CUDA graphs."""

from ._epilogue import epilogue
from ._linear import Linear
from ._model import quantize_model

__all__ = ["Linear", "epilogue", "quantize_model"]
