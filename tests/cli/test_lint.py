"""The checks of the code's structure in `make lint` pass a sound tree, and name a fault."""

import subprocess

import pytest

from lab.machine import ROOT

SOUND = {
    "user/a/one.c": '#include "a/one.h"\n#include "b/two.h"\n',
    "user/b/two.h": "struct two {\n\tstruct one *one;\n};\n",
    "include/one.h": "struct one {\n};\n",
    "bpf/three.h": "struct three {\n};\n",
}


@pytest.mark.parametrize(
    "target, fault, named",
    [
        ("lint-cycles", '#include "a/one.h"\n', "a/one"),
        ("lint-structs", "static struct three {\n} three;\n", "bpf/three.h"),
    ],
)
def test_a_fault_fails_its_check(tmp_path, target, fault, named):
    def lint():
        command = ["make", "-s", "-f", ROOT / "tools/make/lint.mk", target]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    for name, text in SOUND.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert lint().returncode == 0
    (tmp_path / "user/b/two.c").write_text(fault)
    result = lint()
    assert result.returncode != 0
    assert named in result.stdout + result.stderr
