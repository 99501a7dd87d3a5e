# `make test` runs all three kinds. UNIT=NAME, FUZZ=NAME and PYTEST='ARGUMENTS' narrow them.
UNIT ?= $(patsubst tests/unit/%_test.c,%,$(wildcard tests/unit/*_test.c))
FUZZ ?= $(patsubst tests/fuzz/%_fuzz.c,%,$(wildcard tests/fuzz/*_fuzz.c))
FUZZ_FLAGS ?= -seed=1 -runs=20000 -max_total_time=5
SANITIZE := -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all

UNIT_PROGRAMS = $(UNIT:%=$(BUILD)/tests/unit/%_test)
FUZZ_PROGRAMS = $(FUZZ:%=$(BUILD)/tests/fuzz/%_fuzz)

.PHONY: test test-unit test-fuzz test-python test-long binary run-unit run-fuzz

test: packages-test
	+@$(SUBMAKE) test-unit
	+@$(SUBMAKE) test-fuzz
	+@$(SUBMAKE) test-python

test-unit: packages-test
	+@$(SUBMAKE) -s BUILD=$(BUILD)/sanitize CFLAGS='$(SANITIZE)' run-unit

test-fuzz: packages-test
	+@$(SUBMAKE) -s BUILD=$(BUILD)/fuzz CC=$(CLANG) \
		CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link' run-fuzz

test-python: packages-test binary meter
	$(RUN_PYTHON) -m pytest $(or $(PYTEST),-m 'not long')

test-long: packages-test binary meter health-driver
	$(RUN_PYTHON) -m pytest -m long $(PYTEST)

# The same as `all`, on every core.
binary: packages-build
	+@$(SUBMAKE) -s all

$(BUILD)/tests/unit/%_test: $(BUILD)/tests/unit/%_test.o $(LIBRARY_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -lcmocka -o $@

$(BUILD)/tests/fuzz/%_fuzz: $(BUILD)/tests/fuzz/%_fuzz.o $(LIBRARY_OBJECTS)
	$(CC) $(CFLAGS) -fsanitize=fuzzer $(LDFLAGS) $^ $(LDLIBS) -o $@

# GLib's own allocator would hide leaks and overruns from the sanitizers.
run-unit run-fuzz: export G_SLICE = always-malloc

run-unit: $(UNIT_PROGRAMS)
	@status=0; for program in $^; do timeout 300 $$program || status=1; done; exit $$status

# New inputs go to a scratch folder, so that every round starts from the committed seeds.
run-fuzz: $(FUZZ_PROGRAMS)
	@for name in $(FUZZ); do \
		work=$(BUILD)/work/$$name; rm -rf $$work; mkdir -p $$work/corpus; \
		$(BUILD)/tests/fuzz/$${name}_fuzz -timeout=20 $(FUZZ_FLAGS) -artifact_prefix=$$work/ \
			$$work/corpus $$(ls -d tests/fuzz/corpus/$$name 2>/dev/null) >$$work/log 2>&1 || \
			{ tail -n 60 $$work/log; exit 1; }; \
		echo "fuzz $$name: $$(grep '^Done' $$work/log)"; \
	done

-include $(wildcard $(BUILD)/tests/*/*.d)
