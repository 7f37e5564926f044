"""GPT-2 in NumPy: continue a prompt, and fine-tune on a sentence.

Usage: gpt2.py [FOLDER]. Without a folder it downloads distilbert/distilgpt2 from Hugging Face.
Reading the model needs huggingface_hub, safetensors and tokenizers.
"""

import json
import sys
from pathlib import Path

import numpy as np

import numbact


def load(folder=None):
    """(the weights by name, the configuration, the tokenizer)."""
    from huggingface_hub import snapshot_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    folder = Path(folder or snapshot_download("distilbert/distilgpt2", allow_patterns=files))
    config = json.loads((folder / "config.json").read_bytes())
    stored = load_file(folder / "model.safetensors")
    # The file also holds each layer's causal mask, under the name of a bias.
    weights = {k.removeprefix("transformer."): v for k, v in stored.items() if v.ndim in (1, 2)}
    return weights, config, Tokenizer.from_file(str(folder / "tokenizer.json"))


def logits(weights, config, tokens):
    def linear(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name, x):
        learned = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return numbact.layer_norm(x, *learned, eps=config["layer_norm_epsilon"])

    length, is_earlier = len(tokens), np.tri(len(tokens), dtype=bool)
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][:length]
    for layer in (f"h.{number}" for number in range(config["n_layer"])):
        joined = linear(f"{layer}.attn.c_attn", norm(f"{layer}.ln_1", x))
        q, k, v = joined.reshape(length, 3, config["n_head"], -1).transpose(1, 2, 0, 3)
        attention = numbact.softmax(q @ k.mT, where=is_earlier, temperature=q.shape[-1] ** 0.5)
        x = x + linear(f"{layer}.attn.c_proj", (attention @ v).swapaxes(0, 1).reshape(x.shape))
        hidden = numbact.gelu(linear(f"{layer}.mlp.c_fc", norm(f"{layer}.ln_2", x)), "tanh")
        x = x + linear(f"{layer}.mlp.c_proj", hidden)
    return norm("ln_f", x) @ weights["wte.weight"].T


def loss(weights, config, tokens):
    return numbact.cross_entropy(logits(weights, config, tokens[:-1]), tokens[1:])


def continued(weights, config, tokens, count):
    for _ in range(count):
        tokens = [*tokens, int(logits(weights, config, tokens)[-1].argmax())]
    return tokens


def main(folder=None):
    weights, config, tokenizer = load(folder)
    prompt = tokenizer.encode("The slope of hardswish").ids
    sentence = tokenizer.encode("The slope of hardswish is 0 at minus three, and 1 at three.").ids
    print(tokenizer.decode(continued(weights, config, prompt, 12)))
    for step in range(12):
        value, gradients = numbact.value_and_grad(loss)(weights, config, sentence)
        weights = {name: weights[name] - 0.0005 * gradients[name] for name in weights}
        print(f"step {step}: loss {value:.3f}")
    print(tokenizer.decode(continued(weights, config, prompt, 12)))


if __name__ == "__main__":
    main(*sys.argv[1:])
