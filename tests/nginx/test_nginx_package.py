"""`make deb-nginx`."""

import os

import pytest
from nginx_support import Client, addresses, config, front
from test_install import run

from lab.machine import ROOT
from lab.nginx import Nginx

pytestmark = [pytest.mark.bpf, pytest.mark.long]


def test_the_package_serves_with_no_other_library(ringlb, router, tmp_path):
    run("make", "-s", "deb-nginx", f"BUILD={os.path.relpath(ringlb.parent, ROOT)}",
        f"DEBS={tmp_path}", cwd=ROOT)
    package, = tmp_path.glob("libnginx-mod-http-ringlb_*.deb")
    abi, libc = run("dpkg-deb", "--field", package, "Depends").split(", ")
    assert abi.startswith("nginx-abi-") and libc.startswith("libc6")
    assert abi in run("dpkg-query", "--show", "--showformat=${Provides}", "nginx")
    assert "/etc/nginx/modules-enabled" in run("dpkg-deb", "--info", package, "postinst")

    root = tmp_path / "root"
    run("dpkg-deb", "--extract", package, root)
    assert (root / "usr/share/nginx/modules-available/mod-http-ringlb.conf").read_text() == \
        "load_module modules/ngx_http_ringlb_module.so;\n"
    router.start(config(addresses(3)))
    module = root / "usr/lib/nginx/modules/ngx_http_ringlb_module.so"
    Nginx(router, "front", front(), module).start()
    assert Client(router).owners() == router.ring_owners()
