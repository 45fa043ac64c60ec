"""Real rows with empty cells and new categories get one answer, whichever way they come in."""

import json

import httpx
import numpy as np
import pandas as pd

from tests.support.command import viewfuse
from tests.support.server import serving
from viewfuse import Predictor
from viewfuse.client import Client
from viewfuse.data import read_dataset

TRAINING_ROWS, NEW_ROWS = 300, 60

# Through the page's own form, but in one call, since a click would wait for a frame to be drawn.
PASTE_EACH = """async texts => {
    const byId = id => document.getElementById(id), answers = [];
    for (const text of texts) {
        byId("response").textContent = "";
        const shown = new Promise(resolve => {
            const observer = new MutationObserver(() => (observer.disconnect(), resolve()));
            observer.observe(byId("response"), {childList: true});
            observer.observe(byId("error"), {attributes: true});
        });
        byId("pasted").value = text;
        byId("paste").requestSubmit();
        await shown;
        answers.push(JSON.parse(byId("response").textContent).predictions[0]);
    }
    return answers;
}"""


def test_adult(shared_data, page, tmp_path):
    from viewfuse_training.pipeline import train
    from viewfuse_training.settings import Settings

    header, *lines = (shared_data / "adult.csv").read_text().splitlines()
    rows = [line.split(",") for line in lines[TRAINING_ROWS:][:NEW_ROWS]]
    for number, cells in enumerate(rows[::7]):
        cells[number % 13] = ""
    for cells in rows[::11]:
        cells[5] = "Astronaut"
    new = [",".join(cells) for cells in rows]
    (tmp_path / "train.csv").write_text("\n".join([header, *lines[:TRAINING_ROWS]]))
    (tmp_path / "new.csv").write_text("\n".join([header, *new]))
    train(read_dataset(tmp_path / "train.csv"), Settings(), device="cpu").save(tmp_path / "adult")

    printed = viewfuse("predict", tmp_path / "adult", tmp_path / "new.csv").stdout
    expected = [json.loads(line) for line in printed.splitlines()]
    assert sum("filled" in row for row in expected) > NEW_ROWS / 5

    frame = pd.read_csv(tmp_path / "new.csv")
    records = frame.to_dict("records")
    with serving(tmp_path / "adult") as server, Client(server.url) as client:
        body = json.dumps({"instances": records})
        response = httpx.post(f"{server.url}/v1/models/adult:predict", content=body)
        page.goto(server.url)
        page.wait_for_selector("#answer[aria-busy=false]")
        ways = {
            "frame": Predictor.load(tmp_path / "adult", device="cpu").predict(frame).to_records(),
            "client": client.predict("adult", records).to_records(),
            "HTTP": response.json()["predictions"],
            "paste": page.evaluate(PASTE_EACH, [f"{header}\n{line}" for line in new]),
        }
    for way, found in ways.items():
        for field in ("probabilities", "variance"):
            ours, theirs = ([row[field] for row in each] for each in (found, expected))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4, err_msg=way)
        # The page sends the filled row, and names what was filled in its notice.
        if way != "paste":
            assert [row.get("filled") for row in found] == [row.get("filled") for row in expected]
