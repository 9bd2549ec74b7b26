"""The parts that families compose their layers of.

A block is made from a config alone. It declares its tensors in a `Contents`, which a checkpoint then reads and a
`Runtime` loads. Calling the block adds its steps to a `Pass`.
"""

from .attention import Attention, Heads
from .contents import Bias, Contents, Scalar
from .delta_net import DeltaHeads, DeltaNet
from .ends import Ends
from .latent import LatentAttention, Ranks
from .layer import Block, Layer, Sandwiched, Sublayer
from .mlp import Mixture, Mlp, Routing
from .norm import Norm
from .runtime import Pass, Runtime

__all__ = [
    "Attention",
    "Bias",
    "Block",
    "Contents",
    "DeltaHeads",
    "DeltaNet",
    "Ends",
    "Heads",
    "LatentAttention",
    "Layer",
    "Mixture",
    "Mlp",
    "Norm",
    "Pass",
    "Ranks",
    "Routing",
    "Runtime",
    "Sandwiched",
    "Scalar",
    "Sublayer",
]
