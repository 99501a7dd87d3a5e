import pytest

from lab import Lab

pytest.register_assert_rewrite("rig", "nat_flow")

from rig import Rig  # noqa: E402


@pytest.fixture(scope="package")
def shared_rig():
    with Lab() as lab:
        yield Rig(lab)


@pytest.fixture
def rig(shared_rig):
    """One for all tests, since loading the programs takes longer than most of them do."""
    with shared_rig.host.inside():
        yield shared_rig
    controller = shared_rig.host.controller
    print(controller.output()[-2000:])
    if not controller.running:
        shared_rig.host.write_config(shared_rig.idle())
        shared_rig.start()
        pytest.fail(f"the controller ended with {controller.wait()}")


@pytest.fixture
def own_rig(lab):
    """For a test that other tests' entries would disturb."""
    rig = Rig(lab)
    with rig.host.inside():
        yield rig
