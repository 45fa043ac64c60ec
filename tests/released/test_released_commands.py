"""The manual's commands that train nothing, and every flag."""

import csv
import json
import re
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.released.running import run

READER = (
    "--split --label --id --view --ignore --numeric --categorical --text --missing "
    "--drop-unlabelled --header --no-header --skip-rows --delimiter --decimal --encoding --sheet "
    "--transpose --no-transpose --size-limit"
)
FLAGS = {
    "demo": "--out --host --port --serve --no-serve",
    "train": f"--out --method --seed --device --config --no-state --scheduler {READER}",
    "predict": f"--out --device --scheduler {READER}",
    "evaluate": f"--json --report --ood --sample --seed --device {READER}",
    "inspect": "--json",
    "update": f"--out --device --scheduler {READER}",
    "serve": "--host --port --device --threads --max-body-bytes --max-rows --max-batch "
    "--queue-rows --queue-bytes --client-timeout --reload-seconds --drain-seconds --access-log "
    "--no-access-log --api-key-file --tls-cert --tls-key --tls-client-ca",
}
FIGURES = "rows accuracy nll brier ece ood_rate conflict_rate set_coverage set_size error_auroc"


def has(found, names):
    assert set(names.split()) - set(found) == set()


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_offered(command):
    has(re.findall(r"--[a-z-]+", run(f"{command} --help").stdout), FLAGS[command])


def test_predict_prints_json_lines_and_writes_tables(digits):
    command = "predict artifacts/digits-mgp artifacts/digits.npz"
    lines = [json.loads(line) for line in run(command).stdout.splitlines()]
    assert len(lines) == len(digits["label_test"])
    has(lines[0], "label probabilities variance uncertainty view_weights prediction_set views")
    has(lines[0], "ood ood_score conflict conflict_score")

    run(f"{command} --out answers.csv --device cpu --split test")
    with Path("answers.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["label"]) for row in rows] == [line["label"] for line in lines]
    has(rows[0], "uncertainty ood conflict probabilities.7 view_weights.zones views.zones.ood")

    run(f"{command} --out answers.parquet")
    has(pq.read_table("answers.parquet").column_names, "label probabilities.7 views.zones.ood")


def test_inspect_prints_the_manifest(digits):
    manifest = json.loads(run("inspect artifacts/digits-mgp --json").stdout)
    has(manifest, "format version parent method views classes calibration settings seed")
    has(manifest, "libraries figures probes files")
    assert manifest["version"] in run("inspect artifacts/digits-mgp").stdout


def test_evaluate_gives_every_figure_and_a_report(digits):
    result = run(
        "evaluate artifacts/digits-mgp artifacts/digits.npz --sample 20 --report report.html "
        "--json --ood artifacts/digits.npz --seed 1 --device cpu"
    )
    found = json.loads(result.stdout)
    has(found, f"{FIGURES} ece_floor promised risk_coverage reliability confusion views")
    has(found, "ood_histogram version method notes ood unseen_classes protocols")
    assert found["rows"] == len(digits["label_test"])
    assert found["accuracy"] > 0.9
    has(found["promised"], "ood_rate conflict_rate coverage rows")
    has(found["risk_coverage"], "risk coverage area")
    has(found["ood_histogram"], "counts edges")
    has(found["views"]["zones"], "rows weight ood_rate alone left_out")
    protocols = found["protocols"]
    for strange in (found["ood"], protocols["far_ood"]):
        has(strange, "rows flagged auroc uncertainty_auroc fpr95")
    has(protocols["clean"], FIGURES)
    has(protocols["missing_views"], FIGURES)
    has(protocols["noise"], "accuracy accuracy_by_level weight_by_level choices possible_choices")
    has(protocols["conflict"], "accuracy auroc flagged")
    assert "figures" not in found
    assert found["intervals"]["accuracy"][0] < found["accuracy"]
    assert "<html" in Path("report.html").read_text()


def test_a_mistake_gets_a_message_and_status_2(tmp_path):
    result = run("inspect absent", status=2, cwd=tmp_path)
    assert "absent" in result.stderr
    assert not result.stdout
