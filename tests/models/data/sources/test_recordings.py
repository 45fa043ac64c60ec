"""Signals and sounds in every layout, and the questions that training asks about them."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

from tests.support.recordings import recorded, steps_frame
from viewfuse.data import ReadOptions, read_dataset
from viewfuse.data.apply.datasets import align
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.apply.records import read_records
from viewfuse.data.sources.python import dataset_from_python
from viewfuse.errors import DataError
from viewfuse.schema.views.signal import SignalView

DATA = recorded(12)
SIGNALS, SOUNDS = DATA.views["motion"].values, DATA.views["clip"].values
LISTS = pd.DataFrame({"motion": [own.tolist() for own in SIGNALS], "label": DATA.labels})
STEPS = steps_frame(SIGNALS, DATA.labels)


def padded(steps=64):
    return np.stack(
        [np.pad(s, ((0, 0), (0, steps - s.shape[1])), constant_values=np.nan) for s in SIGNALS]
    )


def saved(folder, name, write):
    write(folder / name)
    return folder / name


def write_ts(path):
    lines = [
        ":".join([*(",".join(map(str, c)) for c in s), y])
        for s, y in zip(SIGNALS, DATA.labels, strict=True)
    ]
    path.write_text(
        "# Made up\r\n@problemName x\r\n@classLabel true a b\r\n@data\r\n" + "\r\n".join(lines)
    )


def write_folder(folder):
    folder.mkdir()
    STEPS.drop(columns="label").to_csv(folder / "motion.csv", index=False)
    STEPS[["id", "label"]].drop_duplicates().to_csv(folder / "labels.csv", index=False)


TIMED = STEPS.assign(t=pd.Timestamp("2024-01-01") + pd.to_timedelta(STEPS.t, "s"))
LAYOUTS = {
    "a.npz": (lambda p: np.savez(p, motion=padded(), label=DATA.labels), {}),
    "a.ts": (write_ts, {}),
    "lists.parquet": (LISTS.to_parquet, {}),
    "lists.csv": (lambda p: LISTS.to_csv(p, index=False), {}),
    "lists.jsonl": (lambda p: LISTS.to_json(p, orient="records", lines=True), {}),
    "steps.csv": (STEPS.to_csv, {"steps": "t"}),
    "steps.parquet": (STEPS.sort_values("t", kind="stable").to_parquet, {"steps": "t"}),
    "times.csv": (lambda p: TIMED.to_csv(p, index=False, sep=";", decimal=","), {"steps": "t"}),
    "folder": (write_folder, {"steps": "t"}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_input_at_training_and_later(tmp_path, name):
    write, options = LAYOUTS[name]
    found = read_dataset(path := saved(tmp_path, name, write), ReadOptions(**options))
    ((own, view),) = found.views.items()
    features = view.features if view.columns_hold else None
    spec = SignalView(
        name=own, width=3 * 64, channels=3, features=features, columns_hold=view.columns_hold
    )
    later = read_dataset(path, purpose="evaluate", views=[spec], columns=found.columns)
    for rows in (found, later):
        assert rows.labels.tolist() == DATA.labels.tolist()
        np.testing.assert_allclose(
            align(rows, Decoder([spec], {})).batch.inputs[0], padded(), rtol=1e-12
        )


@pytest.mark.parametrize("form", [np.copy, list, np.ndarray.tolist, lambda _: list(SIGNALS)])
def test_python_arrays_and_lists_are_signals(form):
    view = dataset_from_python({"motion": form(padded())}, DATA.labels).views["motion"]
    assert view.kind == "signal"
    np.testing.assert_array_equal(np.array(view.values[3])[:, :40], SIGNALS[3][:, :40])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("key", ["id", "trial"])
def test_time_steps_are_never_learnt_row_by_row_unasked(tmp_path, suffix, key):
    path = tmp_path / f"steps.{suffix}"
    getattr(STEPS.rename(columns={"id": key}), f"to_{suffix}")(path, index=False)
    with pytest.raises(DataError, match="looks like time steps") as asked:
        read_dataset(path)
    pasted = shlex.split(asked.value.advice.removeprefix("pass ").partition(" to learn")[0])
    options = dict(zip((flag[2:] for flag in pasted[::2]), pasted[1::2], strict=True))
    assert len(read_dataset(path, ReadOptions(**options))) == len(SIGNALS)
    assert len(read_dataset(path, ReadOptions(steps="none", id=key))) == len(STEPS)


TRIALS = STEPS.rename(columns={"id": "trial"}).assign(subject=lambda f: f.trial.str.len())
CLOCK = np.arange(len(STEPS)) * 0.02
SLOW = pd.DataFrame({"x": np.sin(CLOCK * 9), "z": np.cos(CLOCK * 7), "label": CLOCK // 2 % 2})


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (
            TRIALS.assign(t=CLOCK, **SLOW[["x", "z"]].to_dict("list"))
            .drop(columns="y")
            .sample(frac=1, random_state=0),
            {},
        ),
        (TRIALS.assign(**SLOW[["x", "z"]].to_dict("list")).drop(columns=["t", "y"]), {}),
        (TRIALS, {"group": "subject"}),
        (SLOW.assign(t=CLOCK, subject=CLOCK // 4), {"group": "subject"}),
        (SLOW, {}),
    ],
    ids=["shuffled", "no clock", "grouped", "grouped stream", "bare"],
)
def test_steps_are_recognised_however_they_are_saved(tmp_path, frame, options):
    frame.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(DataError, match="looks like time steps"):
        read_dataset(tmp_path / "a.csv", ReadOptions(**options))


def test_a_recording_may_span_parts_number_its_rows_and_come_in_bursts(tmp_path):
    bursts = np.arange(len(STEPS)) // 3 * 0.06 + np.arange(len(STEPS)) % 3 * 0.001
    frame = STEPS.rename(columns={"id": "series"}).assign(id=range(len(STEPS)), t=bursts)
    for number, part in enumerate((frame[:75], frame[75:])):
        part.to_parquet(tmp_path / f"part-{number}.parquet", index=False)
    found = read_dataset(tmp_path, ReadOptions(steps="t"))
    assert (list(found.views), found.columns.id) == (["signal"], "series")
    for own, expected in zip(found.views["signal"].values, SIGNALS, strict=True):
        np.testing.assert_array_equal(own, expected)


def test_a_stream_with_no_ids_is_asked_about(tmp_path):
    times = np.arange(600)
    frame = pd.DataFrame({"t": times / 50, "x": np.sin(times / 5), "label": times // 100 % 2})
    with pytest.raises(DataError, match="gives each recording or window an id"):
        read_dataset(saved(tmp_path, "a.csv", lambda p: frame.to_csv(p, index=False)))


def test_skipped_steps_are_missing_and_a_second_clock_is_no_channel(tmp_path):
    frame = STEPS.assign(epoch=1e6 + 20.5 * np.arange(len(STEPS)), site=STEPS.id.str.len())
    frame = frame[frame.t.round(2) != 0.1]
    found = read_dataset(
        saved(tmp_path, "a.parquet", frame.reset_index(drop=True).to_parquet),
        ReadOptions(steps="t"),
    )
    assert (found.views["signal"].features, found.views["view1"].features) == (
        tuple("xyz"),
        ("site",),
    )
    assert np.flatnonzero(np.isnan(found.views["signal"].values[0]).any(axis=0)).tolist() == [5]


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (pd.concat([STEPS, STEPS[3:4]]), "has the same step"),
        (STEPS.assign(label=np.arange(len(STEPS)) // 70), "differ in 'label'"),
    ],
)
def test_steps_that_contradict_each_other_are_refused(tmp_path, frame, words):
    with pytest.raises(DataError, match=words):
        read_dataset(
            saved(tmp_path, "a.csv", lambda p: frame.to_csv(p, index=False)), ReadOptions(steps="t")
        )


@pytest.mark.parametrize(
    ("shape", "scale", "options", "outcome"),
    [
        ((8, 8), 1, {}, "image"),
        ((8, 8), 1, {"signal": "v"}, "signal"),
        ((3, 50), 7.5, {}, "signal"),
        ((3, 50), 1, {}, "--signal v, --image v"),
        ((5, 50), 1, {"image": "v"}, "image"),
        ((50, 3), 7.5, {}, "swap the last two axes"),
        ((50, 3), 1, {}, "swap the last two axes"),
        ((50,), 1, {}, "vector"),
        ((50,), 1, {"signal": "v"}, "signal"),
    ],
)
def test_an_array_s_kind(tmp_path, shape, scale, options, outcome):
    np.savez(
        tmp_path / "a.npz", v=scale * np.random.default_rng(0).random((6, *shape)), label=[0, 1] * 3
    )
    if " " in outcome:
        with pytest.raises(DataError, match=outcome):
            read_dataset(tmp_path / "a.npz", ReadOptions(**options))
    else:
        assert read_dataset(tmp_path / "a.npz", ReadOptions(**options)).views["v"].kind == outcome


def test_columns_of_steps_are_a_signal_in_a_file_and_in_records(tmp_path):
    frame = pd.DataFrame(padded()[:, 0]).add_prefix("t").assign(label=DATA.labels)
    path = saved(tmp_path, "a.csv", lambda p: frame.to_csv(p, index=False))
    view = read_dataset(path, ReadOptions(signal="view1")).views["view1"]
    spec = SignalView(name="view1", width=64, features=view.features, columns_hold="steps")
    decoder = Decoder([spec], {})
    batches = (
        align(read_dataset(path, views=[spec]), decoder),
        read_records(decoder, frame.to_dict("records")),
    )
    for found in batches:
        np.testing.assert_array_equal(found.batch.inputs[0], padded()[:, :1])


def test_named_channels_go_by_their_names_in_a_request():
    spec = SignalView(name="acc", width=8, channels=2, features=("x", "y"), columns_hold="channels")
    rows = [
        {"acc": [[1, 2], [3, None]]},
        {"acc": {"y": [3, None], "x": [1, 2]}},
        {"y": [3, None], "acc.x": "[1, 2]"},
    ]
    found = read_records(Decoder([spec], {}), json.loads(json.dumps(rows)))
    assert [spec.show(row) for row in found.batch.inputs[0]] == [rows[0]["acc"]] * 3
    assert found.filled == [("acc.y",)] * 3


def test_an_npy_file_stays_on_the_disk(tmp_path):
    np.save(tmp_path / "motion.npy", padded())
    np.save(tmp_path / "labels.npy", DATA.labels)
    first = read_dataset(tmp_path).views["motion"].values[0]
    while not isinstance(first, np.memmap):
        first = first.base
    assert first.filename == tmp_path / "motion.npy"


def test_sounds_are_known_by_their_paths_their_bytes_and_their_folders(tmp_path):
    paths = [tmp_path / "birds" / label / f"{row}.WAV" for row, label in enumerate(DATA.labels)]
    for path, content in zip(paths, SOUNDS, strict=True):
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_bytes(content)
    frame = pd.DataFrame(
        {"clip": [str(p.relative_to(tmp_path)) for p in paths], "label": DATA.labels}
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.assign(clip=SOUNDS).to_parquet(tmp_path / "a.parquet")
    found = [read_dataset(tmp_path / name) for name in ("a.csv", "a.parquet", "birds")]
    found += [dataset_from_python({"clip": own}, DATA.labels) for own in (paths, list(SOUNDS))]
    for rows in found:
        ((_, view),) = rows.views.items()
        contents = [own if isinstance(own, bytes) else own.read_bytes() for own in view.values]
        assert view.kind == "sound"
        assert dict(zip(contents, rows.labels, strict=True)) == dict(
            zip(SOUNDS, DATA.labels, strict=True)
        )
