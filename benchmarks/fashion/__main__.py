"""The ETP paper's Fashion-MNIST column, and corruption curves. Finished work is not repeated."""

import argparse
import json
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import torch

from benchmarks.fashion import measure, report
from benchmarks.fashion.images import read_digits, read_fashion
from benchmarks.fashion.methods import KINDS, prepare_images, trained_networks
from benchmarks.page import rewrite
from viewfuse.progress import ConsoleProgress

ROOT = Path(__file__).parents[2]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fashion", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder with Fashion-MNIST's four .gz files")
    add("--methods", nargs="*", choices=KINDS, default=list(KINDS), help="default: all")
    add("--epochs", type=int, default=15)
    add("--results", type=Path, default=ROOT / "benchmarks" / "results" / "fashion")
    add("--write-docs", action="store_true", help="put the table and the plot into docs/")
    return parser.parse_args()


def run(names, options, folder):
    test = (*read_fashion(options.data, "t10k"), read_digits())
    prepared = prepare_images(
        *read_fashion(options.data, "train"), options.epochs, ConsoleProgress()
    )
    for name in names:
        networks, folds, training = trained_networks(name, prepared.job, folder)
        model = measure.plain_model(networks)
        temperature = measure.best_temperature(model, prepared.job.sample.take(folds.held_out))
        rows = {name: measure.figures_of(model, *test, temperature)}
        if name == "etp":
            served = measure.served_model(prepared, networks, folds, training)
            rows["served"] = measure.figures_of(served, *test)
        (folder / f"{name}.json").write_text(json.dumps(rows))


def main():
    options = parse_arguments()
    # Decaying optimiser states become denormal numbers, which are slow on a CPU.
    torch.set_flush_denormal(True)
    folder = options.results / f"{options.epochs}-epochs"
    folder.mkdir(parents=True, exist_ok=True)
    if names := [name for name in options.methods if not (folder / f"{name}.json").exists()]:
        run(names, options, folder)
    results = {}
    for path in filter(Path.exists, (folder / f"{name}.json" for name in KINDS)):
        results |= json.loads(path.read_text())
    sections = {"fashion": report.table(results), "flags": report.flags(results)}
    print(*sections.values(), sep="\n\n")
    pictures = ROOT / "docs" / "images" if options.write_docs else folder
    report.draw(results, pictures / "fashion-corruption.png")
    if options.write_docs:
        rewrite(ROOT / "docs" / "benchmarks" / "etp.md", sections)


if __name__ == "__main__":
    main()
