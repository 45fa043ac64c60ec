"""What many explanations say together."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from viewfuse.explain.explainer import Explanation


class FeatureRanking:
    """The mean size of each view's share and each feature's effect, over the rows that are added.

    A feature that a row's explanation does not list counts as 0 there.
    """

    def __init__(self, explanations: Iterable[Explanation] = ()) -> None:
        self.rows = 0
        self._views: Counter[str] = Counter()
        self._features: Counter[tuple[str, str]] = Counter()
        for explanation in explanations:
            self.add(explanation)

    def add(self, explanation: Explanation) -> None:
        self.rows += 1
        self._views.update({view: abs(share) for view, share in explanation["views"].items()})
        listed = explanation["features"]
        self._features.update({(f["view"], f["feature"]): abs(f["effect"]) for f in listed})

    def summary(self, top: int) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "views": {view: size / self.rows for view, size in self._views.most_common()},
            "features": [
                {"view": view, "feature": feature, "effect": size / self.rows}
                for (view, feature), size in self._features.most_common(top)
            ],
        }
