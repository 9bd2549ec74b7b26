"""What a model's publisher says about the tokens that end a text, and those that should not come next."""

from .._library import Error
from ._checkpoint import Checkpoint
from ._settings import Harmless, Settings

# transformers' other settings that change which token is the likeliest. How tokens are drawn is the caller's choice.
_NOT_APPLIED: Harmless = {
    **dict.fromkeys(("exponential_decay_length_penalty", "sequence_bias", "stop_strings", "watermarking_config"), ()),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id"), ()),
    "encoder_no_repeat_ngram_size": (0,),
    "encoder_repetition_penalty": (1,),
    "guidance_scale": (1,),
    "token_healing": (False,),
}


def _end_tokens(checkpoint: Checkpoint, settings: Settings) -> set[int]:
    """Fine-tuning often leaves the base model's token in config.json, and names the new one in the tokenizer alone."""
    named = (part.items("eos_token_id", int) for part in (settings, checkpoint.config.settings, checkpoint.config.own))
    ends = set(next(filter(None, named), ()))
    if checkpoint._origin.has_tokenizer and (token := checkpoint._tokenizer.eos_token_id) is not None:
        ends.add(token)
    return ends


class Rules:
    """From generation_config.json, or config.json in a model without one. The caller's `ends` win."""

    def __init__(self, checkpoint: Checkpoint, prompt: int, ends: set[int] | None) -> None:
        self._settings = settings = checkpoint._origin.generation or checkpoint.config.settings
        settings.only(_NOT_APPLIED.__contains__).account(_NOT_APPLIED)
        self.ends = _end_tokens(checkpoint, settings) if ends is None else ends
        self._prompt = prompt
        self._ngram = settings.integer("no_repeat_ngram_size", default=0, low=0)
        self._shortest = settings.integer("min_length", default=0, low=0)
        if settings.has("min_new_tokens"):
            self._shortest = prompt + settings.integer("min_new_tokens", low=0)
        self._not_first: list[int] = settings.items("begin_suppress_tokens", int)
        words = settings.items("bad_words_ids", list)
        if not all(word and all(type(token) is int for token in word) for word in words):
            raise Error(f"{settings.describe('bad_words_ids')}; expected lists of tokens")
        self._words = [word for word in words if word[1:] or word[0] not in self.ends]
        self._words += [[token] for token in settings.items("suppress_tokens", int)]
        self.can_ban = bool(self._ngram or self._shortest > prompt or self._not_first or self._words)
        self.reads_tokens = bool(self._ngram or any(word[1:] for word in self._words))

    def penalty(self) -> float:
        return self._settings.positive("repetition_penalty", default=1)

    def banned(self, sequence: list[int]) -> set[int]:
        """The tokens that must not follow `sequence`."""
        length, size = len(sequence), self._ngram
        words = self._words + [sequence[at : at + size] for at in range(length - size + 1 if size else 0)]
        banned = {word[-1] for word in words if sequence[length + 1 - len(word) :] == word[:-1]}
        banned.update(self._not_first if length == self._prompt else (), self.ends if length < self._shortest else ())
        return banned
