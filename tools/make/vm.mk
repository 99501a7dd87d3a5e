# Debian's kernels under QEMU. `make vm CMD='uname -r'` runs one command there; with no CMD, a
# shell. `make test-vm` runs VM_TESTS under each kernel, or what PYTEST='ARGUMENTS' selects.
# KERNEL=6.12 picks a kernel, and POSSIBLE_CPUS=240 sizes the guest's per-CPU memory.
IN_VM = $(RUN_PYTHON) -m vm $(POSSIBLE_CPUS:%=--possible-cpus %)
VM_TESTS := tests/vm tests/packet/test_forwarding.py tests/packet/test_receive_packets.py \
	tests/e2e/test_networks.py::test_jumbo_frames_cross_to_another_interface
VM_PYTEST = $(PYTHON) -m pytest $(or $(PYTEST),$(VM_TESTS))

.PHONY: vm test-vm

vm: export VM_COMMAND = $(value CMD)
vm: packages-demo packages-vm binary
	@$(IN_VM) $(KERNEL:%=--kernel %) $(if $(value CMD),-- sh -c "$$VM_COMMAND",--interactive bash)

# Collecting the tests here first leaves them compiled, which takes the guest far longer.
test-vm: packages-test packages-vm deb
	@$(RUN_PYTHON) -m pytest --collect-only $(or $(PYTEST),$(VM_TESTS)) >/dev/null || true
	+@$(SUBMAKE) -k $(if $(KERNEL),,--output-sync=target) \
		$(addprefix test-linux-,$(or $(KERNEL),$(shell $(RUN_PYTHON) -m vm.kernel)))

test-linux-%:
	$(IN_VM) --kernel $* -- $(VM_PYTEST)
