"""The routes under /v2."""

from importlib.metadata import version as package_version
from typing import Any

from fastapi import APIRouter, Request, Response

from viewfuse_service.inference.service import Service
from viewfuse_service.openapi import body_of, errors, to_fastapi
from viewfuse_service.v2.reader import HEADER, describe_input
from viewfuse_service.v2.schemas import (
    InferRequest,
    InferResponse,
    ModelMetadata,
    ModelReady,
    ServerMetadata,
)

_VERSION = {"name": "version", "in": "path", "required": True, "schema": {"type": "string"}}
_BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


def v2_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Open Inference Protocol"], responses=errors(401))

    @router.get("/v2", summary="Describe the server")
    async def describe_server() -> ServerMetadata:
        return ServerMetadata(
            name="viewfuse", version=package_version("viewfuse"), extensions=["binary_tensor_data"]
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

    async def infer(name: str, request: Request) -> Response:
        """Each view is an input, and each field of a prediction is an output.

        With the header Inference-Header-Content-Length, the body is that many bytes of this JSON
        and then the inputs' raw bytes.
        """
        version, length = request.path_params.get("version"), request.headers.get(HEADER)
        header = None if length is None else length.encode("latin-1")
        return to_fastapi(await service.infer(name, version, await request.body(), header))

    for suffix, extra in (("", {}), ("/versions/{version}", {"parameters": [_VERSION]})):
        path = "/v2/models/{name}" + suffix
        router.get(
            path,
            summary="Describe a model's tensors",
            response_model=ModelMetadata,
            responses=errors(404),
            openapi_extra=extra,
        )(describe_tensors)
        router.get(
            f"{path}/ready",
            summary="Is a model ready?",
            responses=errors(404, 503),
            openapi_extra=extra,
        )(model_ready)
        router.post(
            f"{path}/infer",
            summary="Infer",
            response_model=InferResponse,
            responses={200: {"content": _BINARY}, **errors(400, 404, 413, 422, 503)},
            openapi_extra=body_of(InferRequest) | extra,
        )(infer)
    return router
