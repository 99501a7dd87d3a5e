# Debian's kernels under QEMU. `make vm CMD='uname -r'` runs one command there; with no CMD, a
# shell. `make test-vm` runs VM_TESTS under each kernel, or what PYTEST='ARGUMENTS' selects.
# KERNEL=6.12 picks a kernel, and POSSIBLE_CPUS=240 sizes the guest's per-CPU memory.
IN_VM = $(RUN_PYTHON) -m vm $(POSSIBLE_CPUS:%=--possible-cpus %)
VM_TESTS := tests/vm tests/packet/test_forwarding.py tests/packet/test_receive_packets.py \
	tests/e2e/test_networks.py::test_jumbo_frames_cross_to_another_interface
VM_SELECTION = $(or $(PYTEST),$(VM_TESTS))
# Collecting tests on the host leaves them compiled, which would take the guest far longer.
compile_tests = @$(RUN_PYTHON) -m pytest --collect-only $(1) >/dev/null 2>&1 || true
OLD_DISPATCHERS := $(patsubst %,$(BUILD)/tests/vm/old-dispatcher-%/xdp-dispatcher.o,1 2)

.PHONY: vm test-vm test-many-cpus

vm: export VM_COMMAND = $(value CMD)
vm: packages-demo packages-vm binary
	@$(IN_VM) $(KERNEL:%=--kernel %) $(if $(value CMD),-- sh -c "$$VM_COMMAND",--interactive bash)

test-vm: packages-test packages-vm deb released $(OLD_DISPATCHERS)
	$(call compile_tests,$(VM_SELECTION))
	+@$(SUBMAKE) -k $(if $(KERNEL),,--output-sync=target) \
		$(addprefix test-linux-,$(or $(KERNEL),$(shell $(RUN_PYTHON) -m vm.kernel))) \
		$(if $(PYTEST),,test-many-cpus)

$(BUILD)/tests/vm/old-dispatcher-%/xdp-dispatcher.o: tests/vm/old_dispatcher.bpf.c | packages-build
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -DPROGRAMS=$* -c $< -o $@

test-linux-%:
	$(IN_VM) --kernel $* -- $(PYTHON) -m pytest $(VM_SELECTION)

test-many-cpus:
	$(IN_VM) $(KERNEL:%=--kernel %) --possible-cpus 240 -- \
		$(PYTHON) -m pytest tests/vm/test_many_cpus.py
