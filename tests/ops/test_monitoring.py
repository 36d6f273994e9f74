"""The alert rules on made-up series, and the dashboard on a real Prometheus."""

import json
import math
import re
import time
import unittest
from collections.abc import Iterator
from contextlib import ExitStack

import yaml
from programs import PATIENCE_SECONDS, ROOT, run

from rig import Rig

DASHBOARD = json.loads((ROOT / "grafana/dashboard.json").read_text())
[ALERTS] = yaml.safe_load((ROOT / "grafana/alerts.yaml").read_text())["groups"]
ALERT_TESTS = ROOT / "tests/ops/alerts.yaml"
VARIABLES = {"$job": "armcache", "$instance": ".+", "$__rate_interval": "5m", "$__range": "1h"}


def panel_queries() -> Iterator[str]:
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"] if panel["type"] != "row" else []:
            yield re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"])


class Alerts(unittest.TestCase):
    def test_alerts_fire_and_stay_quiet_as_specified(self) -> None:
        self.assertIn("SUCCESS", run("promtool", "test", "rules", ALERT_TESTS))

    def test_each_alert_is_seen_to_fire(self) -> None:
        tests = yaml.safe_load(ALERT_TESTS.read_text())["tests"]
        checks = [check for test in tests for check in test["alert_rule_test"]]
        fired = {check["alertname"] for check in checks if check["exp_alerts"]}
        self.assertEqual(fired, {rule["alert"] for rule in ALERTS["rules"]})


class Dashboard(unittest.TestCase):
    def test_only_a_plain_miss_lowers_a_hit_rate(self) -> None:
        rates = [panel for panel in DASHBOARD["panels"] if panel["title"].startswith("Hit rate")]
        self.assertTrue(rates)
        for panel in rates:
            hits, *_, reads = re.findall(r'outcome=~"(.*?)"', panel["targets"][0]["expr"])
            self.assertEqual(set(reads.split("|")) - set(hits.split("|")), {"miss"})


class UnderLoad(unittest.TestCase):
    rig: Rig

    @classmethod
    def setUpClass(cls) -> None:
        cls.rig = Rig(cls.enterClassContext(ExitStack()))

    def assert_all_return_data(self, queries: list[str]) -> None:
        self.assertTrue(queries)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while queries and time.monotonic() < deadline:
            self.rig.load()
            queries = [q for q in queries if not any(map(math.isfinite, self.rig.query(q)))]
        self.assertEqual(queries, [], "these returned no data")

    def test_every_panel_query_returns_data(self) -> None:
        self.assert_all_return_data(list(panel_queries()))

    def test_hits_and_saved_calls_show(self) -> None:
        # A query with a misspelt label value can still return zeros.
        queries = [query for query in panel_queries() if "outcome=" in query or "outcome!" in query]
        self.assert_all_return_data([f"({query}) > 0" for query in queries])

    def test_alerts_read_only_series_that_exist(self) -> None:
        expressions = " ".join(rule["expr"] for rule in ALERTS["rules"])
        selectors = set(re.findall(r"\b(?:armcache_\w+|process_\w+|up\b)(?:\{.*?\})?", expressions))
        # Nothing goes wrong under the load, so the series with these values never appear.
        mishaps = r'(outcome|result)="(?:error|different)"'
        self.assert_all_return_data([re.sub(mishaps, r'\1!=""', s) for s in selectors])
