"""Sentence embeddings on the CPU, for routing, shortlisting and recall."""

import os
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from threading import Lock
from typing import TYPE_CHECKING

from multiagent.models.hub import fetch_file
from multiagent.records.errors import missing_extra

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vectors = NDArray[np.float32]

DEFAULT = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # what these models were trained on; the rest of a text is ignored
MAX_CHARACTERS = MAX_TOKENS * 16  # spares tokenizing what would be cut anyway
MULTILINGUAL = 100_000  # only a model of many languages has so large a vocabulary
WORD = re.compile(r"[^\W\d_]+")
CODE = re.compile(r"\b[\w-]*\d[\w-]*", re.ASCII)  # an identifier is in no language
ENGLISH = re.compile(r"\b(the|is|my|you|your|what|when|where|how|can|and|with|please)\b", re.IGNORECASE)
_loading = Lock()


@cache
def available() -> bool:
    return all(map(find_spec, ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")))


class Embedder:
    def __init__(self, name: str) -> None:
        # Unless this is set before it is imported, onnxruntime stores a device id and reports to Microsoft.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer, Truncation

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # no pool, so nothing spins
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(
            fetch_file(name, "onnx/model_quantized.onnx"), options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [each.name for each in self._session.get_inputs()]
        tokenizer = Tokenizer.from_file(str(fetch_file(name, "tokenizer.json")))
        tokenizer.padding, tokenizer.truncation = None, Truncation(MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        self._vector = lru_cache(4096)(self._compute)
        self.size = len(self._vector(""))

    def encode(self, texts: Sequence[str]) -> Vectors:
        """One unit-length row for each text."""
        import numpy as np

        # One at a time: a quantised model scales activations by the whole batch.
        rows = [self._vector(text[:MAX_CHARACTERS]) for text in texts]
        return np.array(rows, dtype=np.float32).reshape(len(rows), self.size)

    def knows(self, text: str) -> bool:
        """False if the text is mostly in a script or language that the model lacks: its words fall to pieces."""
        if self._tokenizer.get_vocab_size() > MULTILINGUAL:
            return True
        words = WORD.findall(CODE.sub(" ", text[:MAX_CHARACTERS]))
        if all(map(str.isascii, words)) and ENGLISH.search(" ".join(words)):
            return True  # however rare its other words
        whole = 0
        for word in words:
            pieces = self._tokenizer.tokenize(word, add_special_tokens=False)
            if "[UNK]" not in pieces and (len(pieces) == 1 or len(word) >= 4.5 * len(pieces) - 3):
                whole += len(word)
        return whole * 2 >= sum(map(len, words))

    def _compute(self, text: str) -> Vectors:
        import numpy as np

        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self._session.run(None, {name: feed[name] for name in self._inputs})[0][0].mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean), dtype=np.float32)


_load = cache(Embedder)


def embedder(name: str = DEFAULT) -> Embedder:
    """The process's one copy of a model: a hub repository or a folder. The first call blocks while it loads."""
    if not available():
        raise missing_extra("local", "Embedding text")
    with _loading:
        return _load(name)
