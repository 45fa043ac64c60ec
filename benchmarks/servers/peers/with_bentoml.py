"""BentoML, with one worker."""

import os
import sys

import bentoml
from graph import SETTINGS, Graph


@bentoml.service(
    workers=1,
    metrics={"enabled": False},
    logging={"access": {"enabled": False}},
    traffic={"timeout": 60},
)
class Model:
    def __init__(self):
        self.graph = Graph()

    @bentoml.api(batchable=SETTINGS["batch"], max_batch_size=32, max_latency_ms=60_000)
    async def predict(self, instances: list[dict[str, list[float]]]) -> list[dict]:
        return self.graph.predict(instances)


if __name__ == "__main__":
    command = [sys.executable, "-m", "bentoml", "serve", "with_bentoml:Model", "--quiet"]
    os.execv(sys.executable, [*command, "--host", "127.0.0.1", "--port", str(SETTINGS["port"])])
