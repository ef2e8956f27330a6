"""An ordinary model that says what a test tells it to, so that the product needs no test hook.

With no attention or FFN weights and a one-hot embedding, the logits depend only on the last token,
and the output matrix is a table of each token's successor.
"""

import dataclasses
import math

import numpy as np

from tests.support.checkpoints import CHATML, Vocabulary, zero_checkpoint

CERTAIN_LOGIT = 30


def scripted_checkpoint(script, endless=False, vocabulary=None, template=CHATML, **config):
    """After a prompt that ends with no token of the script, the model emits the script and then
    the end token, or the script again. Its items are distinct: bytes, or a special token's name."""
    pieces = tuple(item for item in script if isinstance(item, bytes))
    vocabulary = dataclasses.replace(vocabulary or Vocabulary(), pieces=pieces)
    size = len(vocabulary)
    width = math.ceil(size / 64) * 64
    shape = {"hidden_size": width, "intermediate_size": 32, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 32}
    model = zero_checkpoint("llama", vocabulary, template, **shape, **heads, **config)

    ids = [vocabulary.id(item) for item in script]
    assert len(set(ids)) == len(ids), "a token can have only one successor"
    successors = np.full(size, ids[0])
    successors[ids] = [*ids[1:], ids[0] if endless else vocabulary.id(vocabulary.eos)]
    model.weights["model.embed_tokens.weight"][:size, :size] = np.eye(size)
    # The final norm stretches a one-hot vector to the square root of its width.
    model.weights["lm_head.weight"][successors, np.arange(size)] = CERTAIN_LOGIT / math.sqrt(width)
    return model
