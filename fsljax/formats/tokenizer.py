"""A hub model's tokenizer."""

import json
from collections.abc import Sequence
from typing import Any

from fsljax.base.errors import reading
from fsljax.formats.hub import download, read_json


def tokenize(model: str, texts: Sequence[str], longest: int) -> list[list[int]]:
    """The token ids of each text, with the model's opening and closing tokens, and without padding."""
    import tokenizers

    cut = {"max_length": longest, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    with reading(download(model, "tokenizer.json"), "a tokenizer"):
        described = {**read_json(model, "tokenizer.json"), "padding": None, "truncation": cut}
        tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(described))
    # Version 1 of tokenizers needs this step, and transformers still holds its users to version 0.
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    return [list(tokenizer.encode(text.strip()).ids) for text in texts]
