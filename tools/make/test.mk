# `make test` runs all three kinds. UNIT=NAME, FUZZ=NAME and PYTEST='ARGUMENTS' narrow them.
UNIT ?= $(patsubst tests/unit/%_test.c,%,$(wildcard tests/unit/*_test.c))
FUZZ ?= $(patsubst tests/fuzz/%_fuzz.c,%,$(wildcard tests/fuzz/*_fuzz.c))
FUZZ_FLAGS ?= -seed=1 -runs=20000 -max_total_time=5
# Tests that run side by side. They wait for more than half of their time, so a core takes several.
WORKERS ?= $(shell cores=$$(nproc); echo $$((cores < 4 ? 3 * cores : 12)))

# Unit tests and fuzzers share one build. It is not optimised, which halves the time to compile.
SANITIZE := -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
SANITIZED = $(SUBMAKE) -s -k --output-sync=target BUILD=$(BUILD)/sanitize CC=$(CLANG) \
	CFLAGS='$(SANITIZE)'
TESTED_CODE = $(BUILD)/tested.a
RUN_PYTEST = $(RUN_PYTHON) -m pytest --dist loadgroup

.PHONY: test test-unit test-fuzz test-python test-long binary

test: packages-test
	+@$(SANITIZED) $(UNIT:%=run-unit-%) $(FUZZ:%=run-fuzz-%)
	+@$(SUBMAKE) test-python

test-unit: packages-test
	+@$(SANITIZED) $(UNIT:%=run-unit-%)

test-fuzz: packages-test
	+@$(SANITIZED) $(FUZZ:%=run-fuzz-%)

test-python: packages-test binary meter
	$(RUN_PYTEST) $(or $(PYTEST),-n $(WORKERS) -m 'not long')

test-long: packages-test binary meter health-driver
	$(RUN_PYTEST) -n $(WORKERS) -m long $(PYTEST)

# The same as `all`, on every core.
binary: packages-build
	+@$(SUBMAKE) -s all

# The tests of rings compute much, and no fuzzer aims at rings.
ifeq ($(notdir $(BUILD)),sanitize)
$(BUILD)/user/ring/%.o $(BUILD)/tests/unit/place_test.o: COMPILE += -O2 -fno-sanitize=fuzzer-no-link
endif

$(TESTED_CODE): $(filter-out $(BUILD)/user/cli/%,$(OBJECTS))
	rm -f $@
	$(AR) rcs --thin $@ $^

$(BUILD)/tests/unit/%_test: $(BUILD)/tests/unit/%_test.o $(TESTED_CODE)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -lcmocka -o $@

$(BUILD)/tests/fuzz/%_fuzz: $(BUILD)/tests/fuzz/%_fuzz.o $(TESTED_CODE)
	$(CC) $(CFLAGS) -fsanitize=fuzzer $(LDFLAGS) $^ $(LDLIBS) -o $@

# GLib's own allocator would hide leaks and overruns from the sanitizers.
run-%: export G_SLICE = always-malloc

run-unit-%: $(BUILD)/tests/unit/%_test
	@timeout 300 $<

# New inputs go to a scratch folder, so that every round starts from the committed seeds.
run-fuzz-%: WORK = $(BUILD)/work/$*
run-fuzz-%: $(BUILD)/tests/fuzz/%_fuzz
	@rm -rf $(WORK) && mkdir -p $(WORK)/corpus
	@$< -timeout=20 $(FUZZ_FLAGS) -artifact_prefix=$(WORK)/ $(WORK)/corpus \
		$(wildcard tests/fuzz/corpus/$*) >$(WORK)/log 2>&1 || { tail -n 60 $(WORK)/log; exit 1; }
	@echo "fuzz $*: $$(grep '^Done' $(WORK)/log)"

-include $(wildcard $(BUILD)/tests/*/*.d)
