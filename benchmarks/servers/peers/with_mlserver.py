"""MLServer, in one process.

It speaks only the Open Inference Protocol. Each row's fields go back as one JSON string, which
costs it less than a tensor for each field would.
"""

import asyncio

import numpy as np
import orjson
import uvloop
from graph import SETTINGS, Graph
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.types import InferenceResponse, ResponseOutput


class Model(MLModel):
    async def load(self):
        self.graph = Graph()
        return True

    async def predict(self, payload):
        arrays = [np.array(tensor.data.root).reshape(tensor.shape) for tensor in payload.inputs]
        records = self.graph.run(arrays, [[True] * len(arrays)] * len(arrays[0]))
        data = [orjson.dumps(record).decode() for record in records]
        output = ResponseOutput(
            name="predictions", shape=[len(data), 1], datatype="BYTES", data=data
        )
        return InferenceResponse(model_name=self.name, outputs=[output])


async def main():
    settings = Settings(
        host="127.0.0.1",
        http_port=SETTINGS["port"],
        grpc_port=0,
        debug=False,
        parallel_workers=0,
        metrics_endpoint=None,
        gzip_enabled=False,
    )
    model = ModelSettings(
        name="model",
        implementation=Model,
        max_batch_size=SETTINGS["batch"],
        max_batch_time=SETTINGS["wait"],
    )
    await MLServer(settings).start([model])


if __name__ == "__main__":
    uvloop.install()
    asyncio.run(main())
