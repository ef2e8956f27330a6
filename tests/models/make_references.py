"""Rewrites references.json from transformers: python -m tests.models.make_references"""

import json
import tempfile

from tests.models import cases
from tests.models.exact import log_softmax


def transformers_logprobs(folder, tokens, lengths):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        output = model(torch.tensor([tokens]), logits_to_keep=torch.tensor(lengths) - 1)
    return log_softmax(output.logits[0].numpy())


def entry(name, folder, tokens):
    ids, logprobs = cases.top_of(transformers_logprobs(folder, tokens, cases.LENGTHS))
    return f'"{name}": ' + json.dumps(
        {"tokens": ids.tolist(), "logprobs": logprobs.round(4).tolist()}
    )


def main():
    real = cases.real_model()
    entries = [entry(cases.REAL_MODEL, real, cases.real_tokens(real))]
    for name in cases.RANDOM_MODELS:
        with tempfile.TemporaryDirectory() as folder:
            cases.random_model(name).write_folder(folder)
            entries.append(entry(name, folder, cases.random_tokens()))
    cases.REFERENCES.write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    main()
