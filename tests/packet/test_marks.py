"""The marks by which XDP leaves frames to the tc program."""

import os

from frames import UDP
from rig import DROP, NEAR, PASS, Program, Rig, arriving, request


def test_a_mark_is_trusted_only_from_the_program_that_is_being_replaced(lab):
    """Under libxdp's dispatcher, both programs see a frame for a moment."""
    rig = Rig(lab, xdp="generic")
    rig.serve("ipip", 4, NEAR[4])
    old = Program(rig.host.status()["interfaces"][0]["program"])
    lab.cleanup.callback(old.close)
    rig.host.stop()
    rig.start()
    lab.cleanup.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with rig.host.inside():
        verdict, marked = old.run(arriving(request(4, UDP)))
        assert verdict == PASS and marked.startswith(bytes.fromhex("726c62"))
        assert rig.run(marked) == (PASS, marked)
        assert rig.run(marked)[0] == DROP
        for interface in "eth0", "eth1":
            assert rig.send(request(4, UDP), interface)[0] == PASS
            assert rig.run(marked)[0] == DROP
