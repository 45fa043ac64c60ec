"""LitServe, with its dynamic batching."""

import litserve
from graph import SETTINGS, Graph


class Api(litserve.LitAPI):
    def setup(self, device):
        self.graph = Graph()

    def decode_request(self, request):
        return request["instances"][0]

    def batch(self, inputs):
        return inputs

    def predict(self, instances):
        return self.graph.predict(instances)

    def unbatch(self, output):
        return output

    def encode_response(self, output):
        return self.graph.head | {"predictions": [output]}


if __name__ == "__main__":
    api = Api(max_batch_size=32, batch_timeout=SETTINGS["wait"])
    server = litserve.LitServer(api, accelerator="cpu", fast_queue=SETTINGS["fast_queue"])
    server.run("127.0.0.1", SETTINGS["port"], log_level="warning", generate_client_file=False)
