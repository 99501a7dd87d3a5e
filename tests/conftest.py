"""Fixtures for every test, and the rules on what runs where."""

import contextlib
import os
import signal

import pytest

from lab import Lab, Site
from lab.machine import IN_VM, PATIENCE, ROOT, ringlb_binary, why_no_lab

IMPLIED_MARKERS = {"packet": ["bpf"], "e2e": ["bpf"], "vm": ["bpf", "vm"]}
IN_CI = os.environ.get("CI", "").lower() in ("true", "1")

# A shell starts background jobs with Ctrl-C ignored, which every child here would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# A newer pytest loads readline, which leaves these to its workers. ncurses would obey them.
for size in "LINES", "COLUMNS":
    os.environ.pop(size, None)


@pytest.fixture(scope="session")
def ringlb():
    """The path of the binary under test."""
    path = ringlb_binary()
    if not path.exists():
        pytest.fail(f"{path} is missing: run `make`")
    return path


@pytest.fixture
def lab():
    """A lab with no hosts yet. pytest shows its daemons' output if the test fails."""
    with Lab() as made:
        yield made
        print(made.logs())


@pytest.fixture
def make_site():
    """Takes the arguments of Site, and closes what it made after the test."""
    with contextlib.ExitStack() as sites:
        def make(**options):
            made = sites.enter_context(Site(**options))
            sites.callback(lambda: print(made.logs()))
            return made
        yield make


@pytest.fixture
def site(make_site):
    """A client, a balancer that is not started yet, and three nginx backends."""
    return make_site()


def folder_of(item):
    return item.path.relative_to(ROOT / "tests").parts[0]


def shares_a_fixture_with_its_module(item):
    return any(definitions[-1].scope == "module"
               for definitions in item._fixtureinfo.name2fixturedefs.values())


def keep_one_case_of_each_table(items):
    """A lab and its controller cost a second of CPU, so the other cases that take one are long."""
    tables = set()
    for item in items:
        if {"lab", "make_site"} & set(item.fixturenames) and not item.get_closest_marker("long"):
            if (item.path, item.originalname) in tables:
                item.add_marker("long")
            tables.add((item.path, item.originalname))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    keep_one_case_of_each_table(items)
    # The quickest go last, so that all workers end together.
    items.sort(key=lambda item: folder_of(item) in ("cli", "packet"))
    for item in items:
        for marker in IMPLIED_MARKERS.get(folder_of(item), []):
            item.add_marker(marker)
        if shares_a_fixture_with_its_module(item):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
        if item.get_closest_marker("bpf") and why_no_lab():
            item.add_marker(pytest.mark.skip(reason=why_no_lab()))
        if IN_VM:
            item.add_marker(pytest.mark.timeout(60 * PATIENCE))
        elif item.get_closest_marker("long") and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(360))
    if not IN_VM:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("vm")])
        items[:] = [i for i in items if not i.get_closest_marker("vm")]


def skip_count(config):
    return len(config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", []))


def pytest_sessionfinish(session):
    if IN_CI and skip_count(session.config) and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    skipped = skip_count(config)
    if skipped and why_no_lab():
        terminalreporter.write_line(
            f"Skipped {skipped} tests: {why_no_lab()}. "
            "`make test-vm PYTEST=tests` runs them in a virtual machine.", yellow=True)
    if skipped and IN_CI:
        terminalreporter.write_line(f"FAILED: {skipped} skipped, and CI allows none.", red=True)
