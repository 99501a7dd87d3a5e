"""Certificates for tests and benchmarks, from the `openssl` command."""

import ipaddress
import subprocess
from pathlib import Path


def alternative_name(name: str) -> str:
    try:
        return f"IP:{ipaddress.ip_address(name)}"
    except ValueError:
        return f"DNS:{name}"


class Certificate:
    """`cert` holds it and the intermediate CAs above it. With no `names` it is a CA, and with no
    `issuer` a root."""

    def __init__(self, directory: Path, title: str, *names: str,
                 issuer: "Certificate | None" = None) -> None:
        self.cert, self.key = directory / f"{title}.crt", directory / f"{title}.key"
        self.issuer = issuer
        extensions = (["basicConstraints=critical,CA:false",
                       "subjectAltName=" + ",".join(map(alternative_name, names))] if names
                      else ["basicConstraints=critical,CA:true", "keyUsage=critical,keyCertSign"])
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
             "-nodes", "-days", "2", "-subj", f"/CN={title}", "-keyout", self.key,
             "-out", self.cert, *(f"-addext={extension}" for extension in extensions),
             *(["-CA", str(issuer.cert), "-CAkey", str(issuer.key)] if issuer else [])],
            check=True, capture_output=True, timeout=60)
        if issuer and issuer.issuer:
            self.cert.write_text(self.cert.read_text() + issuer.cert.read_text())

    def issue(self, title: str, *names: str) -> "Certificate":
        return Certificate(self.cert.parent, title, *names, issuer=self)
