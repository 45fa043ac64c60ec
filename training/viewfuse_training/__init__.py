"""Train multi-view classifiers. The public names are those of `__all__`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from viewfuse.errors import MissingExtraError

if TYPE_CHECKING:
    from viewfuse_training.estimators import ETPClassifier, MGPClassifier
    from viewfuse_training.views import Views

__all__ = ["ETPClassifier", "MGPClassifier", "Views"]


def __getattr__(name: str) -> Any:
    # Importing lazily lets evaluation and cluster scoring run without torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = import_module(f"{__name__}.{'views' if name == 'Views' else 'estimators'}")
    except ModuleNotFoundError as error:
        raise MissingExtraError.for_extra("train", error) from error
    return getattr(module, name)
