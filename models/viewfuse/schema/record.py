"""The base of all that a manifest stores."""

from pydantic import BaseModel, ConfigDict

Label = bool | int | str


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
