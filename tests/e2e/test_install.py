"""What gets installed must do the main job alone: no checkout, and no compiler."""

import os
import re
import shutil
import subprocess

import pytest

from lab import VIP4
from lab.load import split
from lab.machine import ROOT
from lab.publisher import Publisher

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


@pytest.fixture(scope="module")
def packages(ringlb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    run("make", "-s", "deb", f"BUILD={os.path.relpath(ringlb.parent, ROOT)}", f"DEBS={folder}",
        cwd=ROOT)
    return folder


@pytest.mark.long
def test_the_package(packages, site, tmp_path, monkeypatch):
    package, = packages.glob("ringlb_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert "libxdp1" in depends and "clang" not in depends and "-dev" not in depends
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    assert files_under(tmp_path / "root") >= {
        "usr/share/man/man8/ringlb.8.gz", "usr/share/bash-completion/completions/ringlb",
        "usr/share/doc/ringlb/copyright", "usr/lib/systemd/system/ringlb.service"}
    binary = tmp_path / "root/usr/bin/ringlb"
    run(binary, "check", tmp_path / "root/usr/share/doc/ringlb/examples/ringlb.yaml")
    assert_does_the_main_job(site, binary, monkeypatch)


@pytest.mark.long
def test_the_example_builds_against_the_packages(tmp_path, packages):
    root, elsewhere = tmp_path / "root", tmp_path / "elsewhere"
    for package in packages.glob("*.deb"):
        run("dpkg-deb", "--extract", package, root)
    package, = packages.glob("libringlb1_*.deb")
    assert re.fullmatch(r"libc6 \(.*\)\n", run("dpkg-deb", "--field", package, "Depends"))
    libraries = next(root.glob("usr/lib/*/libringlb.so")).parent
    assert "Library soname: [libringlb.so.1]" in run("readelf", "-d", libraries / "libringlb.so")
    declared = set(re.findall(r"(ringlb_\w+)\(", (root / "usr/include/ringlb.h").read_text()))
    for listing in ("-D", libraries / "libringlb.so"), ("-g", libraries / "libringlb.a"):
        assert set(re.findall(r" [B-Z] (\w+)", run("nm", "--defined-only", *listing))) == declared

    elsewhere.mkdir()
    shutil.copy(root / "usr/share/doc/ringlb/examples/lookup.c", elsewhere)
    finder = ["env", f"PKG_CONFIG_SYSROOT_DIR={root}", f"PKG_CONFIG_LIBDIR={libraries}/pkgconfig",
              "pkg-config", "--cflags", "--libs", "ringlb"]
    with Publisher() as publisher:
        publisher.start({"pools": [{"name": "web", "health": "none", "backends": "127.0.0.1:81"}],
                         "services": [{"name": "www", "pool": "web", "publish": "web.ring"}]})
        for options in (["-std=c99", *run(*finder).split()],
                        ["-static", *run(*finder, "--static").split()]):
            run(*os.environ["CC"].split(), "-pedantic-errors", "lookup.c", *options, cwd=elsewhere)
            assert run("env", f"LD_LIBRARY_PATH={libraries}", elsewhere / "a.out",
                       publisher.home / "web.ring", input="/a\n") == "127.0.0.1:81\n"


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
