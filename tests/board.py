"""What a running TensorBoard shows. An answer is empty until the server has loaded it."""

import json
import urllib.request
from contextlib import suppress


class Board:
    def __init__(self, port):
        self.port = port

    def steps(self, run, tag):
        return [step for _, step, _ in self._ask(f"scalars/scalars?run={run}&tag={tag}")]

    def trials(self):
        """The HParams tab's rows by their Trial ID: each has the settings and the figures."""
        query = {"experimentName": "", "sliceSize": 99, "allowedStatuses": ["STATUS_UNKNOWN"]}
        answer = self._ask("hparams/session_groups", json.dumps(query).encode())
        trials = {}
        for row in answer.get("sessionGroups", []):
            figures = {metric["name"]["tag"]: metric["value"] for metric in row["metricValues"]}
            trials[row["name"]] = row["hparams"] | figures
        return trials

    def columns(self):
        """The HParams tab's settings and figures, in its order."""
        answer = self._ask("hparams/experiment", json.dumps({"experimentName": ""}).encode())
        settings = [info["name"] for info in answer.get("hparamInfos", [])]
        return settings, [info["name"]["tag"] for info in answer.get("metricInfos", [])]

    def overview(self):
        """The Custom Scalars tab's charts by their title: each has a `margin` or a `multiline`."""
        categories = self._ask("custom_scalars/layout").get("category", [])
        return {c["title"]: c for each in categories for c in each["chart"]}

    def _ask(self, path, body=None):
        url = f"http://127.0.0.1:{self.port}/data/plugin/{path}"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        with suppress(OSError), urllib.request.urlopen(request) as answer:
            return json.load(answer)
        return {}
