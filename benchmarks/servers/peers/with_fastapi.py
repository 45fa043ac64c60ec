"""FastAPI, pydantic and onnxruntime, as FastAPI's own guide would put them together."""

import uvicorn
from fastapi import FastAPI
from graph import SETTINGS, Graph
from pydantic import BaseModel


class PredictRequest(BaseModel):
    instances: list[dict[str, list[float] | None]]


class ViewAnswer(BaseModel):
    label: int | str
    ood: bool
    ood_score: float
    conflict: bool


class Prediction(ViewAnswer):
    probabilities: list[float]
    variance: list[float]
    uncertainty: float
    view_weights: dict[str, float]
    conflict_score: float
    refer: bool
    prediction_set: list[int | str]
    views: dict[str, ViewAnswer]


class PredictResponse(BaseModel):
    model: str
    version: str
    classes: list[int | str]
    predictions: list[Prediction]


app = FastAPI()
graph = Graph()


def in_thread(request: PredictRequest) -> PredictResponse:
    return PredictResponse(**graph.head, predictions=graph.predict(request.instances))


async def on_loop(request: PredictRequest) -> PredictResponse:
    return in_thread(request)


app.post("/predict")(on_loop if SETTINGS["async"] else in_thread)

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=SETTINGS["port"], log_level="warning")
