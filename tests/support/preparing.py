"""Prepare rows without training on them."""

from viewfuse.data.dataset import Dataset
from viewfuse.data.source import Source
from viewfuse.progress import Progress
from viewfuse_training.prepare.job import prepare
from viewfuse_training.settings import parse_settings


class Recorder(Progress):
    def __init__(self):
        self.messages = []

    def warn(self, text):
        self.messages.append(text)


def prepared_with_messages(data, known=None, **fields):
    """What `prepare` gives, and its repairs and warnings as one text."""
    source, progress = Source.of(data) if isinstance(data, Dataset) else data, Recorder()
    prepared = prepare(source, parse_settings(fields), device="cpu", progress=progress, known=known)
    return prepared, "\n".join(progress.messages)
