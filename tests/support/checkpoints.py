"""Small models for tests, written by the safetensors, tokenizers and gguf packages.

    model = random_checkpoint("qwen3", seed=1, hidden_size=256)  # any key of config.json
    model.write_folder(tmp_path / "model", dtype="BF16", shards=3)
    model.write_gguf(tmp_path / "model.gguf", tensor_type="Q8_0")

Every field of a Checkpoint may be changed before it is written.
"""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy as np
import safetensors
import tokenizers

FAMILIES = ("llama", "qwen2", "qwen3")

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

BYTE_SPELLINGS = gguf.vocab.bytes_to_unicode()
# llama.cpp wants at least one merge. No UTF-8 text holds these two bytes.
UNREACHABLE_MERGE = (b"\xfe", b"\xff")


def spell(piece):
    return "".join(BYTE_SPELLINGS[byte] for byte in piece)


@dataclass
class Vocabulary:
    """Byte b has id b, and text encodes to one token a byte. Then come the `pieces` (bytes, which
    only a model can emit), the `special` tokens and the `added` ones (such as "<think>")."""

    pieces: tuple = ()
    special: tuple = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
    added: tuple = ()
    eos: str = "<|im_end|>"
    bos: str | None = None  # if given, one of `special`; raw prompts then start with it

    @property
    def ordinary(self):
        single = [bytes([byte]) for byte in range(256)]
        return list(dict.fromkeys([*single, b"".join(UNREACHABLE_MERGE), *self.pieces]))

    @property
    def spellings(self):
        return [*map(spell, self.ordinary), *self.special, *self.added]

    def __len__(self):
        return len(self.spellings)

    def id(self, token):
        """Of a piece (bytes), or of a special or added token (str)."""
        return self.spellings.index(spell(token) if isinstance(token, bytes) else token)

    def tokenizer(self):
        ids = {spell(piece): index for index, piece in enumerate(self.ordinary)}
        merges = [tuple(map(spell, UNREACHABLE_MERGE))]
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
        tokenizer.add_special_tokens(list(self.special))
        tokenizer.add_tokens([tokenizers.AddedToken(text, normalized=False) for text in self.added])
        if self.bos:
            tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
                single=[self.bos, "$A"], special_tokens=[(self.bos, self.id(self.bos))]
            )
        return tokenizer

    def add_to_gguf(self, writer, size):
        kinds = gguf.TokenType
        n_padding = size - len(self)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list(self.spellings + [f"[PAD{i}]" for i in range(n_padding)])
        writer.add_token_types(
            [kinds.NORMAL] * len(self.ordinary)
            + [kinds.CONTROL] * len(self.special)
            + [kinds.USER_DEFINED] * len(self.added)
            + [kinds.UNUSED] * n_padding
        )
        writer.add_token_merges([" ".join(map(spell, UNREACHABLE_MERGE))])
        writer.add_eos_token_id(self.id(self.eos))
        writer.add_add_bos_token(bool(self.bos))
        if self.bos:
            writer.add_bos_token_id(self.id(self.bos))


def head_size(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def rope_settings(config):
    """The same keys from either layout of config.json."""
    section = config.get("rope_scaling") or config.get("rope_parameters") or {}
    defaults = {"rope_theta": config.get("rope_theta"), "rope_type": section.get("type", "default")}
    return defaults | section


def rope_divisors(config):
    """How much the config's scaling slows down each pair."""
    rope, size = rope_settings(config), head_size(config)
    if rope["rope_type"] != "llama3":
        return np.full(size // 2, rope.get("factor", 1.0))
    wavelengths = 2 * math.pi * rope["rope_theta"] ** (np.arange(0, size, 2) / size)
    turns = rope["original_max_position_embeddings"] / wavelengths
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return 1 / (kept + (1 - kept) / rope["factor"])


def weight_shapes(config):
    """By the names that transformers uses."""
    family, width, size = config["model_type"], config["hidden_size"], head_size(config)
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    layer = {
        "input_layernorm.weight": (width,),
        "self_attn.q_proj.weight": (queries, width),
        "self_attn.k_proj.weight": (keys, width),
        "self_attn.v_proj.weight": (keys, width),
        "self_attn.o_proj.weight": (width, queries),
        "post_attention_layernorm.weight": (width,),
        "mlp.gate_proj.weight": (config["intermediate_size"], width),
        "mlp.up_proj.weight": (config["intermediate_size"], width),
        "mlp.down_proj.weight": (width, config["intermediate_size"]),
    }
    for part in "qkv" if family == "qwen2" else "qkvo" if config.get("attention_bias") else "":
        layer[f"self_attn.{part}_proj.bias"] = layer[f"self_attn.{part}_proj.weight"][:1]
    if family == "qwen3":
        layer |= {"self_attn.q_norm.weight": (size,), "self_attn.k_norm.weight": (size,)}
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], width)}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    shapes["model.norm.weight"] = (width,)
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], width)
    return shapes


def write_safetensors(path, weights, dtype):
    def pack(values):
        data = gguf.quantize(values, gguf.GGMLQuantizationType[dtype])
        return np.ascontiguousarray(data)

    packed = {name: pack(values) for name, values in weights.items()}
    spelled = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}[dtype]
    specs = {
        name: safetensors.TensorSpec(
            dtype=spelled,
            shape=weights[name].shape,
            data_ptr=data.ctypes.data,
            data_len=data.nbytes,
        )
        for name, data in packed.items()
    }
    safetensors.serialize_file(specs, path, metadata={"format": "pt"})


@dataclass
class Checkpoint:
    config: dict
    weights: dict  # float32 arrays, as weight_shapes() lists them
    vocabulary: Vocabulary
    template: str | None = CHATML
    generation: dict = field(default_factory=dict)  # generation_config.json

    def write_folder(self, path, dtype="F32", shards=1):
        path = Path(path)
        path.mkdir(parents=True, exist_ok=True)
        tokenizer_config = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": self.vocabulary.bos,
            "eos_token": self.vocabulary.eos,
            "chat_template": self.template,
        }
        documents = {"config.json": self.config, "tokenizer_config.json": tokenizer_config}
        if self.generation:
            documents["generation_config.json"] = self.generation
        if shards == 1:
            write_safetensors(path / "model.safetensors", self.weights, dtype)
        else:
            homes = {}
            for shard in range(shards):
                file = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
                weights = dict(list(self.weights.items())[shard::shards])
                write_safetensors(path / file, weights, dtype)
                homes |= dict.fromkeys(weights, file)
            documents["model.safetensors.index.json"] = {"metadata": {}, "weight_map": homes}
        for name, document in documents.items():
            (path / name).write_text(json.dumps(document, indent=2))
        self.vocabulary.tokenizer().save(str(path / "tokenizer.json"))
        return path

    def write_gguf(self, path, tensor_type="F32", parts=1, encode=gguf.quantize, edit=None):
        """Returns the path of the first part. The gguf package cannot write K-quants, so those
        need an `encode(values, type)` of their own. `edit(writer)` may add keys and tensors."""
        tensors = self._gguf_tensors()
        most = math.ceil(len(tensors) / parts) if parts > 1 else 0
        writer = gguf.GGUFWriter(path, self.config["model_type"], split_max_tensors=most)
        self._add_gguf_settings(writer)
        self.vocabulary.add_to_gguf(writer, self.config["vocab_size"])
        for name, values in tensors.items():
            kind = gguf.GGMLQuantizationType[tensor_type if values.ndim == 2 else "F32"]
            writer.add_tensor(name, encode(values, kind), raw_dtype=kind)
        if edit:
            edit(writer)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return writer.format_shard_names(Path(path))[0]

    def _gguf_tensors(self):
        config = self.config
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, config["num_hidden_layers"])
        tensors = {}
        for name, values in self.weights.items():
            if config["model_type"] == "llama" and ("q_proj" in name or "k_proj" in name):
                halves = np.arange(len(values)).reshape(-1, 2, head_size(config) // 2)
                values = values[halves.transpose(0, 2, 1).ravel()]
            tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))] = values
        if rope_settings(config)["rope_type"] == "llama3":
            tensors["rope_freqs.weight"] = rope_divisors(config).astype(np.float32)
        return tensors

    def _add_gguf_settings(self, writer):
        config, rope = self.config, rope_settings(self.config)
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(rope["rope_theta"])
        if "head_dim" in config:
            writer.add_key_length(config["head_dim"])
            writer.add_value_length(config["head_dim"])
        if rope["rope_type"] in ("linear", "yarn"):
            writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
            writer.add_rope_scaling_factor(rope["factor"])
        if self.template:
            writer.add_chat_template(self.template)
        for key, add in {
            "temperature": writer.add_sampling_temp,
            "top_k": writer.add_sampling_top_k,
            "top_p": writer.add_sampling_top_p,
            "min_p": writer.add_sampling_min_p,
            "repetition_penalty": writer.add_sampling_penalty_repeat,
        }.items():
            if key in self.generation:
                add(self.generation[key])


def make_config(family, vocabulary, **overrides):
    return {
        "architectures": [f"{family.capitalize()}ForCausalLM"],
        "model_type": family,
        "hidden_size": 64,
        "intermediate_size": 160,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "rope_theta": 50000.0,
        "hidden_act": "silu",
        "tie_word_embeddings": False,
        "vocab_size": len(vocabulary),
        "bos_token_id": vocabulary.id(vocabulary.bos) if vocabulary.bos else None,
        "eos_token_id": vocabulary.id(vocabulary.eos),
        **({"head_dim": 32} if family == "qwen3" else {}),
        **overrides,
    }


def zero_checkpoint(family="llama", vocabulary=None, template=CHATML, **config):
    """Norms of one and all else zero, for the caller to fill in."""
    vocabulary = vocabulary or Vocabulary()
    config = make_config(family, vocabulary, **config)
    weights = {
        name: np.full(shape, "norm" in name, np.float32)
        for name, shape in weight_shapes(config).items()
    }
    return Checkpoint(config, weights, vocabulary, template)


def random_checkpoint(family="llama", seed=0, vocabulary=None, template=CHATML, **config):
    """Attention scores and logits spread over several units, as in a trained model, so that a wrong
    position or mask shows. Every weight is exact in F32, F16 and BF16 alike."""
    model = zero_checkpoint(family, vocabulary, template, **config)
    random = np.random.RandomState(seed)  # the one generator whose stream numpy never changes
    bf16 = gguf.GGMLQuantizationType.BF16
    for name, zeros in model.weights.items():
        noise = random.standard_normal(zeros.shape)
        if "norm" in name:
            values = 1 + 0.2 * noise
        else:
            values = noise * (0.3 if noise.ndim == 1 else noise.shape[1] ** -0.5)
        if any(part in name for part in ("q_proj", "q_norm", "embed_tokens", "lm_head")):
            values *= 2.5
        values = gguf.dequantize(gguf.quantize(values.astype(np.float32), bf16), bf16)
        model.weights[name] = values.astype(np.float16).astype(np.float32)
    return model
