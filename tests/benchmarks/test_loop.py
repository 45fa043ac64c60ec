"""Small versions of the trials in benchmarks/loop."""

import re

import numpy as np
from sqlalchemy import event

from benchmarks.loop import faults, speed, teaching
from tests.service.toy import write_toy
from viewfuse_service.store.database import Database
from viewfuse_service.store.queue import Listing, read_page


def test_no_acknowledged_label_is_lost_to_a_kill(tmp_path):
    found = faults.kills(write_toy(tmp_path / "toy").path, f"sqlite:///{tmp_path}/rows.db", 2)
    assert re.fullmatch(r"[12] kills during feedback: 0 of \d+ acknowledged labels lost", found)


def test_a_rollback_under_load_loses_nothing(tmp_path):
    assert re.match(r"0 of [\d,]+ requests failed; 8 of 8 answers", faults.rollback(tmp_path))


def test_no_page_scans_or_sorts_the_table(tmp_path):
    url, asked = f"sqlite:///{tmp_path}/rows.db", []
    speed.fill(tmp_path / "toy", url, 3000)
    for kind in (("unlabelled", "useful"), ("unlabelled", "random"), ("labelled", "useful")):
        with Database(url).transaction() as connection:
            event.listen(connection, "before_cursor_execute", lambda *call: asked.append(call[2:4]))
            read_page(connection, Listing("toy", "xyz", *kind, 50, None, "ann"))
    with Database(url).transaction() as connection:
        plans = [
            row.detail
            for statement, values in list(asked)
            for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", values)
        ]
    assert len(plans) > 8
    assert [plan for plan in plans if re.search("SCAN viewfuse|TEMP B-TREE", plan)] == []


def test_the_parts_of_a_teaching_trial_share_no_row():
    labels = np.repeat(np.arange(19), 160)
    training, traffic, others, further = parts = teaching.split(labels, 0)
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))
    new = np.unique(labels[further])
    assert (len(new), len(traffic), np.isin(labels[traffic], new).sum()) == (3, 1000, 60)
    assert not np.isin(labels[[*training, *others]], new).any()
