"""The protocol's messages (kserve/open-inference-protocol), as far as viewfuse uses them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Datatype = Literal[
    "BOOL",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "FP16",
    "FP32",
    "FP64",
    "BYTES",
]
Size = Annotated[int, Field(ge=0, lt=2**31)]


class Message(BaseModel):
    """Unknown fields and parameters are passed over: other servers' clients send their own."""

    model_config = ConfigDict(strict=True, use_attribute_docstrings=True)


class InputParameters(Message):
    binary_data_size: Size | None = None
    """The bytes that this input takes after the JSON."""


class Input(Message):
    name: str
    """A view."""
    shape: list[Size] = Field(min_length=1, max_length=4)
    datatype: Datatype
    parameters: InputParameters | None = None
    data: list[Any] | None = None
    """Row-major, flat or nested. A row that is all null or NaN is a missing view."""


class OutputParameters(Message):
    binary_data: bool | None = None
    classification: Literal[0] | None = None
    """Triton's classification extension is not offered."""


class RequestedOutput(Message):
    name: str
    parameters: OutputParameters | None = None


class RequestParameters(Message):
    binary_data_output: bool = False


class InferRequest(Message):
    id: str | None = None
    parameters: RequestParameters | None = None
    inputs: list[Input]
    outputs: list[RequestedOutput] | None = None
    """Every output, if none is named."""


class Tensor(Message):
    name: str
    datatype: Datatype
    shape: list[int]


class Output(Tensor):
    parameters: InputParameters | None = None
    data: list[bool | int | float | str] | None = None


class InferResponse(Message):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Output]


class ServerMetadata(Message):
    name: str
    version: str
    extensions: list[str]


class ModelMetadata(Message):
    name: str
    versions: list[str]
    platform: str
    inputs: list[Tensor]
    outputs: list[Tensor]


class TensorConfig(Message):
    name: str
    data_type: str
    dims: list[int]
    optional: bool


class ModelConfig(Message):
    name: str
    platform: str
    backend: str
    max_batch_size: int
    """The most rows in one request."""
    input: list[TensorConfig]
    output: list[TensorConfig]


class ModelReady(Message):
    name: str
    ready: bool
