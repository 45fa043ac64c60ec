"""An inference request as it is parsed. `schemas` describes the same for OpenAPI.

Unknown fields and parameters are passed over: other servers' clients send their own.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

from viewfuse_service.v2.schemas import Datatype

ABSENT = Raw(b"null")

_LACKING: Any = None
"""The default of a required field, whose absence has an error code of its own."""
_Size = Annotated[int, Meta(ge=0, lt=2**31)]


class ParsedInputParameters(Struct, gc=False):
    binary_data_size: _Size | None = None


class ParsedInput(Struct, gc=False):
    name: str = _LACKING
    shape: Annotated[list[_Size], Meta(min_length=1, max_length=4)] = _LACKING
    datatype: Datatype = _LACKING
    parameters: ParsedInputParameters | None = None
    data: Raw = ABSENT


class ParsedOutputParameters(Struct, gc=False):
    binary_data: bool | None = None
    classification: Literal[0] | None = None


class ParsedOutput(Struct, gc=False):
    name: str = _LACKING
    parameters: ParsedOutputParameters | None = None


class ParsedParameters(Struct, gc=False):
    binary_data_output: bool = False


class Request(Struct, gc=False):
    inputs: list[ParsedInput]
    id: Annotated[str, Meta(max_length=1 << 16)] | None = None
    parameters: ParsedParameters | None = None
    outputs: list[ParsedOutput] | None = None

    def lacking(self) -> str | None:
        """The place of the first required field that did not come."""
        for number, tensor in enumerate(self.inputs):
            for field in ("name", "shape", "datatype"):
                if getattr(tensor, field) is None:
                    return f"inputs.{number}.{field}"
        unnamed = (n for n, output in enumerate(self.outputs or ()) if output.name is None)
        return next((f"outputs.{number}.name" for number in unnamed), None)
