"""Debian's `fortunes` as texts labelled by the file that their collectors put them in."""

import re
from pathlib import Path

import numpy as np

CATEGORIES = ("computers", "education", "food", "law", "politics", "science", "sports", "startrek")


def read_fortunes(folder: Path, most: int):
    """Up to `most` texts of each category, and their labels.

    The lines that name a source are dropped, since they give some categories away, and so is a
    text that has been seen, in any category.
    """
    draws, seen, texts, labels = np.random.default_rng(0), set(), [], []
    for category in CATEGORIES:
        entries = (folder / category).read_text(errors="replace").split("\n%\n")
        kept = []
        for entry in draws.permutation(np.array(entries, dtype=object)):
            text = " ".join(re.split(r"\n\s+-- ", entry)[0].split())
            key = re.sub(r"\W", "", text.casefold())
            if key and key not in seen:
                seen.add(key)
                kept.append(text)
        texts += kept[:most]
        labels += [category] * len(kept[:most])
    return np.array(texts, dtype=object), np.array(labels)
