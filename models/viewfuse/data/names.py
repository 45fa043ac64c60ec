"""The names by which files and columns say what they hold."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

LABEL_NAMES = (
    ("label", "labels"),
    ("class", "target", "targets", "classlabel", "classlabels", "truelabel", "truelabels"),
    ("gt", "gnd", "truth", "groundtruth", "y"),
)
"""In order of trust. A file with two names of one rank is ambiguous."""

RANDOM_DRAW, CHANCE_KEPT, TRAFFIC_WEIGHT = "random_draw", "chance_kept", "traffic_weight"
"""The columns in which `viewfuse labelled` says how each row came to be in its table."""

ID_NAMES = ("id", "ids")
ANSWER_FIELDS = frozenset({"ood_score", "prediction_set"})  # They mark what `predict` wrote.
WEIGHT_NAMES = re.compile("(sample|sampling|class|row|case|instance|survey)(weights?|wt)")
REMARKS = ("readme*", "licen[cs]e*", "notes.txt", "changelog*", "citation*")

_ID_WORDS = ("sample", "subject", "specimen", "key", "uuid", "name", "file", "filename", "row")
_ID_LIKE = re.compile(r"(?i:(.*[\W_])?ids?|id[\W_].*)|.*[a-z](Id|ID)")
# No plurals but these two: "sessions" and "persons" are counts.
_GROUP_LIKE = re.compile(
    "(subject|subj|patient|participant|person|volunteer|donor|animal|speaker|user|customer|session"
    "|recording)(id|ids|no|nr|num|number|code|name)?|subjects|groups|groupids?"
)
_PART = re.compile(r"(?i)(.*[\W_])?(part|chunk|shard|batch)[\W_]*[0-9].*|.*[0-9]-of-[0-9]+")
_ID_HINT = re.compile(
    r"(?i)patient|participant|person|customer|user|record|case|serial|sample|subject|accession"
    r"|code|number|#|(?<![a-z])(no|nr|num|mrn|pid)(?![a-z])"
)


def bare(name: str) -> str:
    """A name in lower case, without the marks between its words."""
    return re.sub(r"[\W_]+", "", name.casefold())


def label_candidates(names: Iterable[str]) -> list[str]:
    """The names of the most trusted rank that any of them has."""
    forms = {name: bare(name) for name in names}
    ranked = ([name for name, form in forms.items() if form in rank] for rank in LABEL_NAMES)
    return next(filter(None, ranked), [])


def is_id_like(name: str) -> bool:
    """Names such as id, patient_id, SampleID and subject."""
    return bool(_ID_LIKE.fullmatch(name)) or bare(name).removesuffix("id") in _ID_WORDS


def is_group_like(name: str) -> bool:
    """Names such as subject, patient_id and Session No."""
    return bool(_GROUP_LIKE.fullmatch(bare(name)))


def is_key_name(name: str) -> bool:
    """Whether a column of this name holds labels, ids, groups or the split, and no feature."""
    keys = (*LABEL_NAMES[0], *LABEL_NAMES[1], *ID_NAMES, "sample", "sampleid", "split")
    return bare(name) in keys or is_group_like(name)


def hints_at_id(name: str) -> bool:
    """Names such as patient and Sample No, which a measurement could also have."""
    return bool(_ID_HINT.search(name))


def is_called_label(name: str) -> bool:
    return bare(name) in LABEL_NAMES[0]


def is_named_as_part(stem: str) -> bool:
    return bool(_PART.fullmatch(stem))


def distinct_names(names: Sequence[str]) -> tuple[str, ...]:
    """Lists of genes and sensor features repeat some names. The second x becomes "x (2)"."""
    uses, distinct = Counter[str](), []
    for name in names:
        uses[name] += 1
        distinct.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
    return tuple(distinct)


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key under which part-2 comes before part-10."""
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [(int(piece), "") if index % 2 else (-1, piece) for index, piece in enumerate(pieces)]
