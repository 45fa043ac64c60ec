"""The routes under /v2."""

from functools import partial
from importlib.metadata import version as package_version
from typing import Any

from fastapi import APIRouter, Request

from viewfuse_service.inference.service import Service
from viewfuse_service.openapi import body_of, errors
from viewfuse_service.v2.reader import describe_input
from viewfuse_service.v2.schemas import (
    InferRequest,
    InferResponse,
    ModelConfig,
    ModelMetadata,
    ModelReady,
    ServerMetadata,
    TensorConfig,
)

_VERSION = {"name": "version", "in": "path", "required": True, "schema": {"type": "string"}}
_MODEL_PATHS: dict[str, dict[str, Any]] = {
    "/v2/models/{name}": {},
    "/v2/models/{name}/versions/{version}": {"parameters": [_VERSION]},
}
_TAG = "Open Inference Protocol"
_BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


def v2_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=[_TAG], responses=errors(401))

    @router.get("/v2", summary="Describe the server")
    async def describe_server() -> ServerMetadata:
        return ServerMetadata(
            name="viewfuse",
            version=package_version("viewfuse"),
            extensions=["binary_tensor_data", "model_configuration"],
        )

    async def describe_tensors(name: str, request: Request) -> Any:
        model = service.find(name, request.path_params.get("version"))
        return {
            "name": name,
            "versions": [model.predictor.version],
            "platform": "onnx_onnxv1",
            "inputs": [describe_input(spec) for spec in model.predictor.manifest.views],
            "outputs": model.outputs.described,
        }

    async def model_ready(name: str, request: Request) -> ModelReady:
        service.find(name, request.path_params.get("version"))
        service.require_ready()
        return ModelReady(name=name, ready=True)

    async def configuration(name: str, request: Request) -> ModelConfig:
        """The tensors in the form of Triton's model configuration, which perf_analyzer reads."""
        model = service.find(name, request.path_params.get("version"))
        inputs = [describe_input(spec) for spec in model.predictor.manifest.views]
        return ModelConfig(
            name=name,
            platform="onnxruntime_onnx",
            backend="onnxruntime",
            max_batch_size=model.max_rows,
            input=[_configured(tensor, optional=True) for tensor in inputs],
            output=[_configured(tensor, optional=False) for tensor in model.outputs.described],
        )

    for path, extra in _MODEL_PATHS.items():
        get = partial(router.get, responses=errors(404), openapi_extra=extra)
        get(path, summary="Describe a model's tensors", response_model=ModelMetadata)(
            describe_tensors
        )
        get(f"{path}/ready", summary="Is a model ready?", responses=errors(404, 503))(model_ready)
        get(f"{path}/config", summary="A model's configuration")(configuration)
    return router


def v2_described() -> APIRouter:
    """What `middleware.predict` answers, for the OpenAPI document alone."""
    router = APIRouter(tags=[_TAG])

    def infer(name: str) -> None:
        """Each view is an input, and each field of a prediction is an output.

        With the header Inference-Header-Content-Length, the body is that many bytes of this JSON
        and then the inputs' raw bytes.
        """

    for path, extra in _MODEL_PATHS.items():
        router.post(
            f"{path}/infer",
            summary="Infer",
            response_model=InferResponse,
            responses={200: {"content": _BINARY}, **errors(400, 401, 404, 413, 415, 422, 503)},
            openapi_extra=body_of(InferRequest) | extra,
        )(infer)
    return router


def _configured(tensor: dict[str, Any], *, optional: bool) -> TensorConfig:
    """Triton's `dims` leave out the rows, and it calls BYTES a string."""
    datatype = "STRING" if tensor["datatype"] == "BYTES" else tensor["datatype"]
    return TensorConfig(
        name=tensor["name"],
        data_type=f"TYPE_{datatype}",
        dims=tensor["shape"][1:],
        optional=optional,
    )
