"""Prints the perplexity of a text under GGUF files: llama.cpp's, ours, and how far they differ.

It needs the package `llama-cpp-python`, and runs from the project's root.
"""

import argparse
import subprocess
from pathlib import Path

import numpy as np
from llama_cpp import Llama

TOKENS = 2000


def theirs(model: Path, text: Path) -> float:
    llama = Llama(str(model), n_ctx=TOKENS, logits_all=True, verbose=False)
    tokens = llama.tokenize(text.read_bytes(), special=True)[:TOKENS]
    llama.eval(tokens)
    logits = llama.scores[: len(tokens) - 1].astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    surprises = np.log(np.exp(logits).sum(axis=1)) - logits[range(len(logits)), tokens[1:]]
    return float(np.exp(surprises.mean()))


def ours(model: Path, text: Path) -> float:
    command = [
        "cargo",
        "bench",
        "-q",
        "--bench",
        "decode",
        "--",
        str(model),
        "--perplexity",
        str(text),
    ]
    return float(subprocess.check_output(command, text=True).split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    arguments = parser.parse_args()
    for model in arguments.models:
        peer, own = theirs(model, arguments.text), ours(model, arguments.text)
        print(f"{model.name}: llama.cpp {peer:.4f}, ours {own:.4f}, {own / peer - 1:+.2%}")


if __name__ == "__main__":
    main()
