"""A GGUF file's vocabulary as a tokenizer of transformers.

The conversion in transformers itself gives other ids than a model's own tokenizer: it has no NFC for Qwen, does not
split SmolLM's digits, merges Llama 3's whole words anew, and takes any unknown pre-tokenizer for GPT-2's.
"""

from typing import Any, NamedTuple

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from ..._library import Error
from .._settings import ANY_VALUE, Harmless, Settings
from .._transformers import package

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_SIGNS, _SIGNS_AND_SLASHES = r" ?[^\s\p{L}\p{N}]+[\r\n]*", r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
_DIGIT, _DIGITS = r"\p{N}", r"\p{N}{1,3}"
_SPACE = "\u2581"  # SentencePiece's.


class _Splitting(NamedTuple):
    """How a byte-level vocabulary cuts text into words."""

    words: tuple[str, ...] = ()  # Without any, as GPT-2 does.
    digits_first: bool = False
    nfc: bool = False
    whole_words: bool = False  # A word that is a token is not merged from its bytes.
    starts_with_bos: bool = False  # Unless the file says.


_LLAMA3 = _Splitting((_SUFFIX, _LEAD + r"\p{L}+", _DIGITS, _SIGNS, _SPACES), whole_words=True, starts_with_bos=True)
_QWEN2 = _Splitting((_SUFFIX, _LEAD + r"\p{L}+", _DIGIT, _SIGNS, _SPACES), nfc=True)
_GPT4O = _Splitting((*(f"{word}{_SUFFIX}?" for word in _CASED), _DIGITS, _SIGNS_AND_SLASHES, _SPACES), whole_words=True)
_SPLITTINGS = {
    "gpt-2": _Splitting(),
    **dict.fromkeys(("smollm", "starcoder", "refact"), _Splitting(digits_first=True)),
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3"), _LLAMA3),
    **dict.fromkeys(("dbrx", "smaug-bpe"), _Splitting(_LLAMA3.words)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), _QWEN2),
    "tekken": _Splitting((*_CASED, _DIGIT, _SIGNS_AND_SLASHES, _SPACES), whole_words=True, starts_with_bos=True),
    "gpt-4o": _GPT4O,
}
_HARMLESS: Harmless = {
    **dict.fromkeys((f"add_{name}_token" for name in ("mask", "padding", "sep", "unknown")), (False,)),
    **dict.fromkeys(("add_space_prefix", "remove_extra_whitespaces"), (False,)),
    # These are read past the getters, or belong to the other kind of vocabulary.
    **dict.fromkeys(("merges", "pre", "scores", "suppress_tokens", "token_type"), ANY_VALUE),
}
# A file has room for few of the tokens that end a text, so llama.cpp knows the others by their spelling too.
_ENDS = "<|endoftext|> <|end_of_text|> <|im_end|> <|eot_id|> <|eom_id|> <|return|> <|call|> <end_of_turn> <eos> </s>"
_SENTENCEPIECE_IDS = {"unknown": 0, "bos": 1, "eos": 2}


class Vocabulary:
    """`keys` are those under tokenizer.ggml."""

    def __init__(self, keys: Settings) -> None:
        self._keys = keys
        self._tokens: list[str] = keys.items("tokens", str)
        self._types = self._for_each_token("token_type", int) if keys.has("token_type") else []

    def end_tokens(self) -> list[int]:
        named = {self._id(name) for name in ("eos", "eot", "eom")}
        spelled = {index for token, index in self._of_type(TokenType.CONTROL).items() if token in _ENDS.split()}
        return sorted(index for index in named | spelled if index is not None)

    def tokenizer(self, architecture: str, template: str | None) -> Any:
        keys = self._keys
        is_byte_level = keys.choice("model", among=("gpt2", "llama")) == "gpt2"
        if not self._types:
            raise Error(f"{keys.describe('token_type' if self._tokens else 'tokens')}; the tokenizer needs it")
        inner, starts_with_bos = self._byte_level(architecture) if is_byte_level else (self._sentencepiece(), True)
        for kind in (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.UNUSED, TokenType.USER_DEFINED):
            special = kind != TokenType.USER_DEFINED
            inner.add_tokens([AddedToken(token, normalized=False, special=special) for token in self._of_type(kind)])
        self._frame(inner, starts_with_bos)
        keys.account({**_HARMLESS, **{key: ANY_VALUE for key in keys.values if key.endswith("_token_id")}})
        # Templates use these two. A prompt must not spell them, whatever their types say.
        ends = {
            f"{name}_token": self._tokens[index] for name in ("bos", "eos") if (index := self._id(name)) is not None
        }
        inner.add_special_tokens([AddedToken(token, normalized=False, special=True) for token in ends.values()])
        return package().PreTrainedTokenizerFast(tokenizer_object=inner, chat_template=template, **ends)

    def _byte_level(self, architecture: str) -> tuple[Tokenizer, bool]:
        """Also whether a text starts with a token of its own."""
        keys = self._keys
        name = keys.choice("pre", among=_SPLITTINGS)
        # The converter cannot tell Granite's way from Refact's, which splits digits off first.
        splitting = _SPLITTINGS["gpt-2" if (architecture, name) == ("granitemoe", "refact") else name]
        if not keys.has("merges"):
            raise Error(f"{keys.describe('merges')}; the tokenizer needs it")
        inner = self._bpe([merge.partition(" ")[::2] for merge in keys.items("merges", str)], splitting.whole_words)
        steps: list[Any] = [pre_tokenizers.Digits(individual_digits=True)] if splitting.digits_first else []
        if splitting.words:
            steps.append(pre_tokenizers.Split(Regex("|".join(splitting.words)), "isolated"))
        steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not splitting.words))
        inner.pre_tokenizer, inner.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
        if splitting.nfc:
            inner.normalizer = normalizers.NFC()
        return inner, splitting.starts_with_bos

    def _sentencepiece(self) -> Tokenizer:
        """It has no list of merges: the pair that makes the token with the best score comes first."""
        scores, pieces = self._for_each_token("scores", float, int), self._of_type(TokenType.NORMAL)
        ranked = sorted(pieces, key=lambda piece: -scores[pieces[piece]])
        pairs = ((piece[:cut], piece[cut:]) for piece in ranked for cut in range(1, len(piece)))
        unknown = self._id("unknown")
        inner = self._bpe(
            [(left, right) for left, right in pairs if left in pieces and right in pieces],
            byte_fallback=True,
            fuse_unk=True,
            unk_token=None if unknown is None else self._tokens[unknown],
        )
        prefixed = self._keys.flag("add_space_prefix", True)
        inner.pre_tokenizer = pre_tokenizers.Metaspace(_SPACE, "always" if prefixed else "never", split=False)
        steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        inner.decoder = decoders.Sequence([*steps, decoders.Strip(" ", int(prefixed))])
        return inner

    def _bpe(self, merges: list[tuple[str, str]], ignore_merges: bool = False, **options: Any) -> Tokenizer:
        ids = {token: index for index, token in enumerate(self._tokens)}
        for left, right in merges:
            if not (left in ids and right in ids and left + right in ids):
                raise Error(f"{self._keys.place}merges joins {left!r} and {right!r}, but not all three are tokens")
        return Tokenizer(models.BPE(ids, merges, ignore_merges=ignore_merges, **options))

    def _frame(self, inner: Tokenizer, starts_with_bos: bool) -> None:
        """Adds the tokens that stand around a text."""
        pieces, specials = ["$A"], []
        for name, default, place in (("bos", starts_with_bos, 0), ("eos", False, 2)):
            if self._keys.flag(f"add_{name}_token", default):
                if (index := self._id(name)) is None:
                    raise Error(f"{self._keys.describe(f'{name}_token_id')}, but every text is to have that token")
                pieces.insert(place, name)
                specials.append({"id": name, "ids": [index], "tokens": [self._tokens[index]]})
        inner.post_processor = processors.TemplateProcessing(single=pieces, special_tokens=specials)

    def _id(self, name: str) -> int | None:
        key = f"{name}_token_id"
        if self._keys.has(key):
            return self._keys.integer(key, low=0, high=len(self._tokens) - 1 if self._tokens else 2**30)
        return _SENTENCEPIECE_IDS.get(name) if self._keys.values.get("model") == "llama" and self._tokens[2:] else None

    def _of_type(self, kind: TokenType) -> dict[str, int]:
        return {self._tokens[index]: index for index, own in enumerate(self._types) if own == kind}

    def _for_each_token(self, key: str, *kinds: type) -> list[Any]:
        values = self._keys.values.get(key)
        if not isinstance(values, list) or len(values) != len(self._tokens) or not set(map(type, values)) <= {*kinds}:
            raise Error(f"{self._keys.describe(key)}; expected a number for each of the {len(self._tokens)} tokens")
        return values
