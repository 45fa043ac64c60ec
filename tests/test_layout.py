"""Rules on the source as a whole, which no linter holds."""

import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGES = ("models/viewfuse", "training/viewfuse_training", "service")


def test_no_two_classes_share_a_name():
    files = (path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    uses = Counter(
        name for path in files for name in re.findall(r"(?m)^class (\w+)", path.read_text("utf-8"))
    )
    assert uses["Predictor"] == 1
    assert [name for name, count in uses.items() if count > 1] == []
