# `make test-arm64` cross-compiles ringlb, and runs the packet tests, or what PYTEST='ARGUMENTS'
# selects, under Debian's arm64 kernel in QEMU.
ARM64_ROOT = $(abspath $(or $(RINGLB_VM_CACHE),build/vm))/arm64
ARM64_BUILD = $(BUILD)/arm64
ARM64_TESTS = $(or $(PYTEST),tests/packet -m 'not long')

.PHONY: arm64 test-arm64

arm64: packages-build packages-arm64 $(ARM64_ROOT)/boot
	+@PKG_CONFIG_SYSROOT_DIR=$(ARM64_ROOT) \
		PKG_CONFIG_LIBDIR=$(ARM64_ROOT)/usr/lib/aarch64-linux-gnu/pkgconfig:$(ARM64_ROOT)/usr/share/pkgconfig \
		$(SUBMAKE) -s BUILD=$(ARM64_BUILD) SYSROOT=$(ARM64_ROOT) \
		CC='$(CLANG) --target=aarch64-linux-gnu --sysroot=$(ARM64_ROOT)' $(ARM64_BUILD)/ringlb

test-arm64: packages-test packages-vm arm64
	$(call compile_tests,$(ARM64_TESTS))
	PYTHONPATH=tools RINGLB=$(abspath $(ARM64_BUILD)/ringlb) $(PYTHON) -m vm --arm64 $(ARM64_ROOT) \
		--timeout 10800 -- $(PYTHON) -m pytest $(ARM64_TESTS)

$(ARM64_ROOT)/boot: tools/distros/arm64-root.sh tools/packages/build.txt tools/packages/demo.txt \
		| packages-arm64 packages-vm
	tools/distros/arm64-root.sh '$(DEBIAN_MIRROR)' $(ARM64_ROOT)
	touch $@
