"""Bring the update state of an older artifact to the current format."""

from collections.abc import Mapping

import numpy as np

from viewfuse.batch import Array

_GATES_OF_FORMAT_1 = {
    "reach": "distance_threshold",
    "view_reach": "view_distance_threshold",
    "steepness": "distance_slope",
    "sharpness": "sharpness",
    "voice": "votes",
    "view_voice": "view_votes",
    "strictness": "conflict_slope",
    "patience": "conflict_threshold",
    "reliability": "reliability",
    "view_reliability": "view_reliability",
    "prior": "prior_weight",
    "redundancy": "redundancy",
    "joint_reliability": "joint_log_reliability",
    "joint_frailty": "joint_distance_power",
    "joint_strictness": "joint_conflict_slope",
    "joint_patience": "joint_conflict_threshold",
}


def migrate(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """It goes by the content, since `calibrate` keeps the state that it finds."""
    rows = len(arrays["labels"])
    # Formats 1 and 2 filled their gaps, and kept no mark of them.
    state = {"sampled": np.ones(rows, bool), "gaps": np.zeros((0, 2), np.int32), **arrays}
    if "groups" not in state:
        for old, new in _GATES_OF_FORMAT_1.items():
            state[f"gates.{new}"] = state.pop(f"trust.offsets.{old}")
        state["gates.prior_power"] = np.zeros(1, np.float32)
        # Format 1 knew no groups, so each of its rows stands alone.
        state["groups"], state["grouped"] = -1 - np.arange(rows), np.zeros(1, bool)
    if "points" in state:  # The basis points were the leading rows, each a blend of itself alone.
        count = int(state.pop("points")[0])
        own = [n for n in state if n.startswith("features.")] + ["present", "labels", "sampled"]
        state |= {f"points.{name}": state[name][:count] for name in own}
        state |= {"points.groups": state["groups"][:count, None], "points.gaps": state["gaps"][:0]}
    return state
