#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
"""Usage: dashboard.py DASHBOARD METRICS [PROMETHEUS-URL]

Checks that each query of a Grafana dashboard names only metrics that the file METRICS has, and that
it returns data.
"""

import json
import re
import sys
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen


def query(url: str, text: str) -> list[dict[str, dict[str, str]]]:
    with urlopen(f"{url}/api/v1/query?{urlencode({'query': text})}") as answer:
        return list(json.load(answer)["data"]["result"])


def main(dashboard: str, metrics: str, url: str | None = None) -> None:
    model = json.loads(Path(dashboard).read_text())
    exported = set(re.findall(r"^srpt_\w+", Path(metrics).read_text(), re.MULTILINE))
    targets = [target for panel in model["panels"] for target in panel["targets"]]
    variable = model["templating"]["list"][-1]["query"]
    for text in [variable, *(target["expr"] for target in targets)]:
        named = set(re.findall(r"srpt_\w+", text))
        if not named or named - exported:
            sys.exit(f"{named - exported} is not exported: {text}")
    if url:
        metric, label = re.findall(r"\w+", variable)[1:]
        instance = query(url, metric)[0]["metric"][label]
        for target in targets:
            text = target["expr"].replace("$instance", instance).replace("$__rate_interval", "5m")
            labels = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            if not (series := query(url, text)) or not labels <= series[0]["metric"].keys():
                sys.exit(f"{series} is no data with the labels {labels}: {text}")
    print(f"{len(targets)} queries")


main(*sys.argv[1:])
