"""Exact arithmetic: the three families in float64, on weights that the gguf package dequantises.

It shares nothing with the product, and test_parity.py holds it to transformers."""

import gguf
import numpy as np


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


class ExactModel:
    """The attributes are open, so that a test can plant a fault."""

    def __init__(self, path):
        reader = gguf.GGUFReader(path)
        family = reader.fields["general.architecture"].contents()

        def setting(key, default=None):
            found = reader.fields.get(f"{family}.{key}")
            return found.contents() if found else default

        self.tensors = {tensor.name: tensor for tensor in reader.tensors}
        self.n_layers = setting("block_count")
        self.epsilon = setting("attention.layer_norm_rms_epsilon")
        size = setting("embedding_length") // setting("attention.head_count")
        self.head_size = size = setting("attention.key_length", size)
        self.adjacent_pairs = family == "llama"
        self.frequencies = setting("rope.freq_base") ** (-np.arange(0, size, 2) / size)
        self.frequencies /= setting("rope.scaling.factor", 1)
        if "rope_freqs.weight" in self.tensors:
            self.frequencies /= self.weight("rope_freqs.weight")
        self.is_visible = lambda query, key: key <= query

    def weight(self, name):
        tensor = self.tensors[name]
        return gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float64)

    def linear(self, name, x):
        bias = self.weight(f"{name}.bias") if f"{name}.bias" in self.tensors else 0
        return x @ self.weight(f"{name}.weight").T + bias

    def norm(self, name, x):
        mean_square = (x * x).mean(axis=-1, keepdims=True)
        return x / np.sqrt(mean_square + self.epsilon) * self.weight(f"{name}.weight")

    def heads(self, name, x, turn):
        """[head][position][head_size]"""
        x = self.linear(name, x).reshape(len(x), -1, self.head_size).transpose(1, 0, 2)
        if f"{name}_norm.weight" in self.tensors:
            x = self.norm(f"{name}_norm", x)
        if not turn:
            return x
        pairs = (x[..., ::2], x[..., 1::2]) if self.adjacent_pairs else np.split(x, 2, axis=-1)
        angles = np.outer(np.arange(x.shape[1]), self.frequencies)
        turned = (pairs[0] + 1j * pairs[1]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], axis=-1)

    def attention(self, block, x, rows):
        queries = self.heads(f"{block}.attn_q", x, turn=True)[:, rows]
        keys = self.heads(f"{block}.attn_k", x, turn=True)
        values = self.heads(f"{block}.attn_v", x, turn=False)
        mask = np.where(self.is_visible(rows[:, None], np.arange(len(x))), 0, -np.inf)
        attended = []
        for head, query in enumerate(queries):
            shared = head * len(keys) // len(queries)
            scores = query @ keys[shared].T / np.sqrt(self.head_size) + mask
            weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
            attended.append(weights @ values[shared] / weights.sum(axis=-1, keepdims=True))
        return self.linear(f"{block}.attn_output", np.concatenate(attended, axis=-1))

    def logprobs(self, tokens, lengths):
        """[length][vocabulary], of the token that follows each prefix."""
        x = self.weight("token_embd.weight")[tokens]
        for layer in range(self.n_layers):
            block = f"blk.{layer}"
            rows = np.array(lengths) - 1 if layer == self.n_layers - 1 else np.arange(len(x))
            x = x[rows] + self.attention(block, self.norm(f"{block}.attn_norm", x), rows)
            normed = self.norm(f"{block}.ffn_norm", x)
            gate = self.linear(f"{block}.ffn_gate", normed)
            hidden = gate / (1 + np.exp(-gate)) * self.linear(f"{block}.ffn_up", normed)
            x = x + self.linear(f"{block}.ffn_down", hidden)
        head = "output" if "output.weight" in self.tensors else "token_embd"
        return log_softmax(self.linear(head, self.norm("output_norm", x)))
