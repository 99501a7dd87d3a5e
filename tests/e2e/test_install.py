"""What gets installed must do the main job alone: no checkout, and no compiler."""

import os
import shutil
import subprocess

import pytest

from lab import VIP4
from lab.load import split
from lab.machine import ROOT

COMPILERS = ["cc", "gcc", "clang", "clang-19", "bpftool", "llc", "ld", "as"]


def run(*command, **options):
    """As from a user's shell, and not as part of the make that runs the tests."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MFLAGS"))}
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, env=environment,
                          **options).stdout


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def assert_does_the_main_job(site, binary, monkeypatch):
    monkeypatch.chdir("/")
    compilers = {os.path.realpath(found) for folder in os.get_exec_path() for name in COMPILERS
                 if (found := shutil.which(name, path=folder))}
    for host in site.balancer, *site.backends:
        for compiler in compilers:
            host.run("mount", "--bind", "/dev/null", compiler)
        host.run("mount", "-t", "tmpfs", "hidden", ROOT)
    assert site.balancer.run("clang-19", "--version", check=False).returncode != 0
    assert site.balancer.run("ls", ROOT).stdout == ""

    monkeypatch.setenv("RINGLB", str(binary))
    site.balancer.binary = binary
    site.receive()
    site.balancer.start(site.config(forward="ipip"))
    assert set(split(site.client, VIP4, 100)) == {"web1", "web2", "web3"}


@pytest.mark.long
def test_the_package(ringlb, site, tmp_path, monkeypatch):
    run("make", "-s", "deb", f"BUILD={os.path.relpath(ringlb.parent, ROOT)}", f"DEBS={tmp_path}",
        cwd=ROOT)
    package, = tmp_path.glob("ringlb_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert "libxdp1" in depends and "clang" not in depends and "-dev" not in depends
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    assert files_under(tmp_path / "root") >= {
        "usr/share/man/man8/ringlb.8.gz", "usr/share/bash-completion/completions/ringlb",
        "usr/share/doc/ringlb/copyright", "usr/lib/systemd/system/ringlb.service"}
    binary = tmp_path / "root/usr/bin/ringlb"
    run(binary, "check", tmp_path / "root/usr/share/doc/ringlb/examples/ringlb.yaml")
    assert_does_the_main_job(site, binary, monkeypatch)


@pytest.mark.timeout(600)
@pytest.mark.long
def test_an_install_from_a_clone(site, tmp_path, monkeypatch):
    origin, clone, prefix = tmp_path / "origin.git", tmp_path / "clone", tmp_path / "prefix"
    # A repository of the files as they are now, whether or not they are committed.
    git = ["git", f"--git-dir={origin}", "-c", "user.name=test", "-c", "user.email=test@invalid"]
    run(*git, "init", "--quiet", "--bare")
    run(*git, f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    run(*git, f"--work-tree={ROOT}", "commit", "--quiet", "--message=Snapshot", cwd=ROOT)
    run("git", "clone", "--quiet", origin.as_uri(), clone)
    run("make", "-s", "install", f"PREFIX={prefix}", "CFLAGS=-O0", cwd=clone)
    shutil.rmtree(clone)

    units = list((prefix / "lib/systemd/system").iterdir())
    assert f"ExecStart={prefix}/bin/ringlb run" in "".join(unit.read_text() for unit in units)
    verdict = run("systemd-analyze", "verify", "--man=no", *units, stderr=subprocess.STDOUT)
    assert "ringlb" not in verdict
    assert_does_the_main_job(site, prefix / "bin/ringlb", monkeypatch)


def test_uninstall_takes_back_what_install_put(ringlb, tmp_path):
    options = [f"BUILD={os.path.relpath(ringlb.parent, ROOT)}", f"DESTDIR={tmp_path}/a folder"]
    run("make", "-s", "install", *options, cwd=ROOT)
    assert "a folder/usr/local/bin/ringlb" in files_under(tmp_path)
    run("make", "-s", "uninstall", *options, cwd=ROOT)
    assert files_under(tmp_path) == set()
