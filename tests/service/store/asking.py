"""The store's routes for one model."""

import httpx

PLAIN = {"c": [-2.0]}
"""The toy model raises no flag on this row."""
STRANGE = {"a": [9.0] * 4, "b": [-9.0] * 3}


class Asker(httpx.Client):
    def __init__(self, server, model, **options):
        super().__init__(base_url=server.url, verify=False, timeout=60, trust_env=False, **options)
        self.model, self.path = model, f"/v1/models/{model}"

    def predict(self, instances, **more):
        response = self.post(f"{self.path}:predict", json={"instances": instances, **more})
        return response.raise_for_status().json()["predictions"]

    def label(self, labels, **more):
        entries = [{"id": name, "label": label, **more} for name, label in labels.items()]
        return self.post(f"{self.path}:feedback", json={"labels": entries})

    def page(self, **query):
        return self.get(f"{self.path}/rows", params=query).raise_for_status().json()

    def rows(self, **query):
        """Those of every page."""
        pages = [self.page(**query)]
        while pages[-1]["next"]:
            pages.append(self.page(**query, next=pages[-1]["next"]))
        return [row for page in pages for row in page["rows"]]

    def labels(self):
        return {row["id"]: row["label"] for row in self.rows(state="labelled", limit=500)}
