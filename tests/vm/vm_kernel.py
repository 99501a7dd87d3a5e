"""What differs between the guest's kernels."""

import os
import re
import subprocess


def version(text):
    return tuple(int(part) for part in re.match(r"[\d.]*\d", text)[0].split("."))


KERNEL = version(os.uname().release)
LIBXDP = version(subprocess.check_output(["dpkg-query", "-Wf", "${Version}", "libxdp1"], text=True))
# Whether ringlb runs under libxdp's dispatcher, and so can share an interface.
SHARES = KERNEL < (6, 12) or LIBXDP >= (1, 5, 5)


def only_if(condition):
    """Leaves a test out without skipping it, since the other kernel runs it."""
    def decorate(test):
        test.__test__ = condition
        return test
    return decorate
