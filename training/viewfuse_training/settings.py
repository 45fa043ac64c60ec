"""Training settings: the keys of `--config`, and of the manifest's `settings`."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, field_validator

from viewfuse.data.read.encoding import decode
from viewfuse.errors import DataError, SettingsError
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.experts.etp.settings import ETPSettings
from viewfuse_training.experts.gp.settings import MGPSettings
from viewfuse_training.options import Options


class Settings(Options):
    method: Literal["mgp", "etp"] = "mgp"
    """Which model to train."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The same data, settings and seed give the same artifact on one kind of CPU with one number
    of threads."""
    ood_rate: float = Field(0.05, gt=0, lt=1)
    """The share of ordinary rows that raise `ood`."""
    conflict_rate: float = Field(0.05, gt=0, lt=1)
    """The share of ordinary rows with two views or more that raise `conflict`."""
    coverage: float = Field(0.95, gt=0, lt=1)
    """The least share of ordinary rows whose prediction set holds the true class."""
    coverage_by: Literal["class", "all"] = "class"
    """Whether sets cover each class, or only all rows together."""
    max_error: float | None = Field(None, gt=0, lt=1)
    """The most errors, as a share of the rows that are not referred."""
    min_recall: dict[str, Annotated[float, Field(gt=0, lt=1)]] | None = None
    """A table from a class to the least share of its rows that get its label."""
    costs: dict[str, Annotated[float, Field(gt=0)]] | Literal["balanced"] | None = None
    """A table from a class to the cost of missing it, or `"balanced"`."""
    sample_rows: int = Field(8192, ge=16)
    """The most rows held in memory, to choose kernels and to calibrate."""
    near_copies: bool = True
    """Whether to look for near copies of rows, and leave them out together."""
    keep_state: bool = True
    """Whether to keep what `update` needs. False is `--no-state`."""
    mgp: MGPSettings = MGPSettings()
    etp: ETPSettings = ETPSettings()
    encoders: EncoderSettings = EncoderSettings()

    @field_validator("max_error", "min_recall", "costs", mode="before")
    @classmethod
    def _false_as_none(cls, value: Any) -> Any:
        """TOML has no null, so `calibrate` is told to drop a setting by false."""
        return None if value is False else value

    @field_validator("min_recall", "costs", mode="before")
    @classmethod
    def _classes_as_text(cls, table: Any) -> Any:
        """TOML's keys are always text, so a class that is a number is named by its digits."""
        return {str(k): v for k, v in table.items()} if isinstance(table, Mapping) else table


def parse_settings(fields: Mapping[str, Any], place: str = "settings") -> Settings:
    try:
        return Settings.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            raise SettingsError(f"{place}: there is no setting '{key}'") from error
        raise SettingsError(f"{place}: '{key}': {first['msg']}, got {first['input']!r}") from error


def read_settings(path: Path) -> Settings:
    """Settings from a TOML file, in UTF-8 or in the encoding that its byte-order mark names."""
    try:
        text = decode(path.read_bytes(), path, advice="save the file as UTF-8")
        return parse_settings(tomllib.loads(text), str(path))
    except DataError as error:
        raise SettingsError(str(error)) from error
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from error
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from error
