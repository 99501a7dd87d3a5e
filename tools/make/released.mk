# The last release, built from this repository's history. Tests upgrade from it.
RELEASED_COMMIT := 1458b76
RELEASED_TREE = $(BUILD)/released-$(RELEASED_COMMIT)

.PHONY: released
released: $(BUILD)/ringlb-released

# It gets today's BPF_FLAGS, since its own suit Debian 12 alone, and a setting from include/xxh.h.
$(BUILD)/ringlb-released: tools/make/released.mk | packages-test
	rm -rf $(RELEASED_TREE)
	mkdir -p $(RELEASED_TREE)
	git archive --output $(RELEASED_TREE)/tree.tar $(RELEASED_COMMIT) Makefile bpf include user
	tar -xf $(RELEASED_TREE)/tree.tar -C $(RELEASED_TREE)
	+$(SUBMAKE) -s -C $(RELEASED_TREE) --assume-old=packages-build BUILD=build CFLAGS=-O0 \
		CC=$(CLANG) CLANG=$(CLANG) BPF_FLAGS='$(BPF_FLAGS) -DXXH_FORCE_ALIGN_CHECK=0'
	mv $(RELEASED_TREE)/build/ringlb $@
	rm -rf $(RELEASED_TREE)

test-long: released
