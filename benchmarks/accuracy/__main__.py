"""Train each method on each set and seed, and print the tables. Finished work is not repeated."""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from benchmarks import page
from benchmarks.accuracy import sets, tables, trials
from benchmarks.accuracy.methods import OURS, TITLES, settings_of
from benchmarks.stored import kept, trial_path
from viewfuse.errors import ViewfuseError

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "benchmarks" / "accuracy.md"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder with the four .mat files")
    add("--methods", nargs="*", choices=TITLES, default=list(TITLES), help="default: all")
    add("--sets", nargs="+", choices=sets.SETS, default=list(sets.SETS), help="default: all")
    add("--seeds", nargs="+", type=int, default=range(5), help="default: 0 to 4")
    add(
        "--near-ood",
        nargs="*",
        choices=sets.UNSEEN,
        default=list(sets.UNSEEN),
        help="default: both",
    )
    add("--decisions", action="store_true", help="share each training with benchmarks.decisions")
    add("--epoch-scale", type=float, default=1.0, help="the share of the paper's epochs to run")
    add("--figures", nargs="*", choices=("moons", "sensitivity"), default=[], help="also draw")
    add("--fresh", action="store_true", help="repeat the chosen work, even if it is finished")
    add("--results", type=Path, default=ROOT / "benchmarks" / "results" / "accuracy")
    add("--write-docs", action="store_true", help="put the tables and figures into docs/")
    return parser.parse_args()


def run_ours(rows, method, name, options):
    settings = settings_of(method, name, options.epoch_scale)

    def trial(seed):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            task = process.submit(trials.try_ours, rows, settings, seed, options.decisions)
            result = task.result()
        if decisions := result.pop("decisions", None):
            path = trial_path(options.results / "decisions", method, name, seed)
            kept(path, {}, decisions.copy, fresh=True)
        return result

    run_seeds(trial, settings, method, name, options)
    if method != "paper":
        for choice, seed in product(options.near_ood, options.seeds):
            path = trial_path(options.results / f"near_ood_{choice}", method, name, seed)
            compute = partial(trials.try_near_ood, rows, settings, seed, choice)
            auroc = kept(path, settings, compute, options.fresh)["auroc"]
            print(f"{method} on {name}, seed {seed}, {choice} unseen: {auroc:.3f}", file=sys.stderr)


def run_baseline(rows, method, name, options):
    from benchmarks.accuracy import baselines

    training, _ = rows.split(0)
    tuned = kept(
        options.results / method / f"{name}-tuning.json",
        baselines.BASELINES[method].grid,
        lambda: baselines.tune(method, list(training.views.values()), training.labels),
        options.fresh,
    )
    choice = {key: tuned[key] for key in ("settings", "temperature")}
    run_seeds(
        lambda seed: trials.try_baseline(rows, method, choice, seed), choice, method, name, options
    )


def run_seeds(trial, inputs, method, name, options):
    for seed in options.seeds:
        path = trial_path(options.results, method, name, seed)
        result = kept(path, inputs, partial(trial, seed), options.fresh)
        print(
            f"{method} on {name}, seed {seed}: accuracy {result['clean']['accuracy']:.2%}, "
            f"NLL {result['clean']['nll']:.3f}, under noise {result['noise']['accuracy']:.2%}, "
            f"trained in {result['training']['cpu_seconds']:.1f} CPU s",
            file=sys.stderr,
        )


def main():
    options = parse_arguments()
    data = {name: sets.load(options.data, name) for name in options.sets}
    for method in options.methods:
        for name, rows in data.items():
            (run_ours if method in OURS else run_baseline)(rows, method, name, options)
    pictures = ROOT / "docs" / "images" if options.write_docs else options.results
    pictures.mkdir(parents=True, exist_ok=True)
    if "moons" in options.figures:
        from benchmarks.accuracy import moons

        moons.draw(pictures, options)
    if "sensitivity" in options.figures:
        from benchmarks.accuracy import sensitivity

        sensitivity.draw(pictures, options)
    sections = tables.sections(options.results, page.read_cells(PAGE) if options.write_docs else {})
    print("\n\n".join(text for text in sections.values() if text))
    if options.write_docs:
        page.rewrite(PAGE, sections)


if __name__ == "__main__":
    try:
        main()
    except ViewfuseError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
