"""Made-up prompts of any length."""

import random
import string


def prose(seed, length):
    """Sentences of nonsense words; the same for the same seed."""
    rng = random.Random(str(seed))
    text = ""
    while len(text) < length:
        words = ("".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))) for _ in range(9))
        text += " ".join(words) + ". "
    return text[:length]


def chat(system, *turns, **fields):
    """A chat request whose turns alternate between user and assistant."""
    messages = [{"role": ("user", "assistant")[n % 2], "content": turn} for n, turn in enumerate(turns)]
    return {"model": "m", "messages": [{"role": "system", "content": system}, *messages], **fields}


def tool(name):
    return {"type": "function", "function": {"name": name, "description": prose(name, 300), "parameters": {}}}
