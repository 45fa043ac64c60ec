"""Train each row of the table once, with one schedule, and keep its weights."""

import json
import time
from dataclasses import replace

import safetensors.torch
import torch

from benchmarks.fashion.baselines import BNN, EDL, ENP
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.source import Source
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.experts.etp.fit import build_networks
from viewfuse_training.experts.etp.network import Networks
from viewfuse_training.experts.etp.optimise import optimise
from viewfuse_training.experts.etp.settings import ETPSettings
from viewfuse_training.prepare.job import prepare
from viewfuse_training.settings import Settings

KINDS = {"etp": Networks, "bnn": BNN, "edl": EDL, "enp": ENP, "no-memory": Networks}


def prepare_images(images, labels, epochs, progress=None):
    settings = Settings(
        method="etp",
        sample_rows=len(labels),
        etp=ETPSettings(
            epochs=epochs, hidden=500, learning_rate=3e-3, weight_decay=0.1, kl_weight=0.1
        ),
        encoders=EncoderSettings(views={"image": "lenet5"}, mirror=True),
    )
    dataset = Dataset({"image": ViewData(images, "image")}, labels)
    return prepare(Source.of(dataset), settings, device="cpu", progress=progress)


def trained_networks(name, job, folder):
    """The networks, their folds and their training figures, from `folder` if they are there."""
    if name != "etp":
        without = job.settings.etp.model_copy(update={"memory_cells": 0})
        job = replace(job, settings=job.settings.model_copy(update={"etp": without}))
    torch.manual_seed(job.settings.seed)
    networks, folds = build_networks(job, KINDS[name])
    weights, record = folder / f"{name}.safetensors", folder / f"{name}-training.json"
    if not record.exists():
        started = time.process_time()
        figures = optimise(networks, folds, job)
        figures["cpu_seconds"] = time.process_time() - started
        state = {key: value.contiguous() for key, value in networks.state_dict().items()}
        safetensors.torch.save_file(state, weights)
        record.write_text(json.dumps(figures))
    networks.load_state_dict(safetensors.torch.load_file(weights))
    return networks.eval(), folds, json.loads(record.read_text())
