"""Cross-validate the whole training. Unlike the rest of evaluation, this needs torch."""
