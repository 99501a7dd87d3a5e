"""Each example alert fires on a fault, and stays quiet on its harmless twin."""

import json
import subprocess

import yaml

from lab.machine import ROOT

RULES = ROOT / "docs" / "examples" / "alerts.yml"


def steady(value):
    return f"{value}x90"


# By alert: the series, one a minute; then the labels and the summary of the one alert to expect.
CASES = {
    "RinglbControllerDown": (
        {'up{job="ringlb",instance="a"}': steady(0), 'up{job="ringlb",instance="b"}': steady(1),
         'up{job="other"}': steady(0)},
        {"job": "ringlb", "instance": "a"},
        "a has no controller. If it still forwards, health is frozen."),
    "RinglbInterfaceDetached": (
        {'ringlb_interface_attached{interface="eth0"}': steady(0),
         'ringlb_interface_attached{interface="eth1"}': steady(1)},
        {"interface": "eth0"}, "eth0 does not have the program. Run `ringlb doctor`."),
    "RinglbServiceDown": (
        {'ringlb_service_all_down{service="a"}': steady(1),
         'ringlb_service_all_down{service="b"}': steady(0)},
        {"service": "a"}, "Every backend of a is down."),
    "RinglbBackendDown": (
        {f'ringlb_backend_{metric}{{pool="p",backend="{backend}"}}': steady(value)
         for backend, values in {"a": "000", "b": "100", "c": "010", "d": "001"}.items()
         for metric, value in zip(["up", "drained", "leaving"], values)},
        {"pool": "p", "backend": "a"}, "a of p is down. `ringlb status` says why."),
    "RinglbProblem": (
        {'ringlb_problem_info{kind="nat_full",fix="raise `nat: flows`"}': steady(1),
         'ringlb_problem_info{kind="merged",fix="turn off LRO"}': "1x9 stale"},
        {"kind": "nat_full", "fix": "raise `nat: flows`"},
        "nat_full: raise `nat: flows`. `ringlb status` has the details."),
    "RinglbFlowTableFilling": (
        {'ringlb_flow_table_entries{table="nat"}': steady(90),
         'ringlb_flow_table_capacity{table="nat"}': steady(100),
         'ringlb_flow_table_entries{table="tracked"}': steady(0),
         'ringlb_flow_table_capacity{table="tracked"}': steady(0)},
        {"table": "nat"}, "The nat table is 90% full. Raise `nat: flows`."),
    "RinglbMigrationStalled": (
        {'ringlb_pool_migrating{pool="a"}': steady(1), 'ringlb_pool_migrating{pool="b"}': steady(1),
         'ringlb_pool_migration_ratio{pool="a"}': steady(0.5),
         'ringlb_pool_migration_ratio{pool="b"}': "0+0.01x90"},
        {"pool": "a"}, "The migration of a has stood still for an hour."),
    "RinglbRolledBack": (
        {'ringlb_pool_rolled_back{pool="a"}': steady(1),
         'ringlb_pool_rolled_back{pool="b"}': steady(0)},
        {"pool": "a"}, "The migration of a rolled itself back. See `ringlb history`."),
    "RinglbClusterUnreachable": (
        {'ringlb_pool_cluster_reachable{pool="a"}': steady(0),
         'ringlb_pool_cluster_reachable{pool="b"}': steady(1)},
        {"pool": "a"}, "The Redis Cluster of a does not answer, so its slots are frozen."),
    "RinglbFleetDisagrees": (
        {f'ringlb_info{{job="{job}",instance="{n}",fingerprint="{mark}"}}': steady(1)
         for job, marks in {"split": "xxy", "whole": "zzz"}.items()
         for n, mark in enumerate(marks)},
        {"job": "split"}, "The balancers run 2 different configurations."),
}


def case_of(rule):
    series, labels, summary = CASES[rule["alert"]]
    return {"interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "alert_rule_test": [{"alertname": rule["alert"], "eval_time": "80m", "exp_alerts": [
                {"exp_labels": labels | rule["labels"], "exp_annotations": {"summary": summary}}]}]}


def test_every_rule_passes_promtool(tmp_path):
    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    assert {rule["alert"] for rule in rules} == set(CASES)
    tests = tmp_path / "tests.yml"
    tests.write_text(json.dumps({"rule_files": [str(RULES)], "tests": list(map(case_of, rules))}))
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", RULES], check=True, timeout=60)
    subprocess.run(["promtool", "test", "rules", tests], check=True, timeout=60)
