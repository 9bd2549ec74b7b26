"""The families of models that run. Each is a subclass of Config."""

from .._config import Config
from .._settings import Settings, unsupported
from .deepseek_v3 import DeepseekV3
from .gemma3 import Gemma3
from .gemma4 import Gemma4
from .glm4_moe import Glm4Moe
from .gpt_oss import GptOss
from .granitemoe import GraniteMoe
from .llama import Llama, Mistral, Qwen2, Qwen3
from .mixtral import Mixtral
from .phi3 import Phi3
from .qwen3_5 import Qwen3_5, Qwen3_5Moe
from .qwen3_moe import Qwen3Moe

# A class is named as transformers' are, less their ending.
_FAMILIES: tuple[type[Config], ...] = (
    *(Llama, Mistral, Mixtral, Phi3, Qwen2, Qwen3, Qwen3Moe, Qwen3_5, Qwen3_5Moe),
    *(Gemma3, Gemma4, GraniteMoe, GptOss, Glm4Moe, DeepseekV3),
)
_BY_TYPE = {name: family for family in _FAMILIES for name in (family.wrapper, family.family) if name}
_BY_CLASS = {f"{family.__name__}ForCausalLM": family for family in _FAMILIES} | {
    f"{family.__name__}ForConditionalGeneration": family for family in _FAMILIES if family.wrapper
}


def read_config(settings: Settings) -> Config:
    named, classes = settings.items("architectures", str), {name.lower(): kind for name, kind in _BY_CLASS.items()}
    known = [classes[name.lower()] for name in named if name.lower() in classes]
    if settings.has("model_type") or known or not named:
        family = _BY_TYPE[settings.choice("model_type", among=_BY_TYPE, default=known[0].family if known else None)]
        if family.wrapper:
            settings.section("text_config").choice(
                "model_type", among=(family.family, family.wrapper), default=family.family
            )
        if known or not named:
            return family(settings)
    raise unsupported(
        f"{settings.describe('architectures')}, which is not supported; expected {' or '.join(_BY_CLASS)}"
    )
