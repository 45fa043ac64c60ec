"""The methods that the benchmark knows, and the settings of viewfuse's own."""

OURS = {"mgp": "MGP (default)", "etp": "ETP", "paper": "MGP, paper's recipe"}
TITLES = OURS | {
    "mc-dropout": "MC Dropout",
    "de-ef": "DE (EF)",
    "de-lf": "DE (LF)",
    "sngp": "SNGP",
    "tmc": "TMC",
    "logistic": "Logistic regression",
    "svm": "SVM",
    "extra-trees": "Extra trees",
}

_PAPER_KEYS = (
    "beta",
    "epochs",
    "learning_rate",
    "final_learning_rate",
    "alpha_epsilon",
    "inducing_points",
    "lengthscale",
)
_PAPER = {
    "handwritten": (0.5, 500, 1e-2, 1e-4, 1e-7, 300, None),
    "cub": (1.0, 200, 1e-1, 1e-5, 1e-7, 100, None),
    "pie": (0.1, 500, 1e-1, 1e-3, 1e-7, 200, None),
    "scene15": (1.0, 400, 1e-1, 5e-5, 1e-5, 300, 1.0),
}
"""The settings in the program of Jung et al. (2022)."""


def settings_of(method, name, epoch_scale=1.0):
    """The fields of `Settings`, but for the seed, for one of `OURS` on the set `name`."""
    if method != "paper":
        return {"method": method}
    paper = dict(zip(_PAPER_KEYS, _PAPER[name], strict=True))
    paper["epochs"] = max(1, round(epoch_scale * paper["epochs"]))
    return {"mgp": {"fitter": "paper", "draws": 100, "paper": paper}}
