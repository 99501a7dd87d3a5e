# Nanoseconds a packet. KATRAN=PATH adds Katran's BPF object to the comparison, and CASES='NAME...'
# picks cases by name or pattern; CASES=--list names them.
METER := tools/bench/packets_meter
METER_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(filter-out %.bpf.c,$(wildcard $(METER)/*.c)))

.PHONY: bench bench-packets meter
bench: bench-packets

bench-packets: packages-bench meter
	@set -f; $(RUN_PYTHON) tools/bench/packets.py --meter $(BUILD)/packets-meter \
		$(if $(KATRAN),--katran '$(KATRAN)') $(CASES)

meter: binary
	+@$(SUBMAKE) -s $(BUILD)/packets-meter

$(BUILD)/packets-meter: $(METER_OBJECTS) $(filter-out $(BUILD)/user/cli/%,$(OBJECTS))
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

$(BUILD)/$(METER)/runner.o: $(BUILD)/$(METER)/generator.skel.h
$(BUILD)/$(METER)/runner.o $(BUILD)/$(METER)/runner.tidy: INCLUDES += -isystem $(BUILD)/$(METER)
# Marks are written as 16-bit words into frames of bytes.
$(METER_OBJECTS): COMPILE += -fno-strict-aliasing

-include $(wildcard $(BUILD)/$(METER)/*.d)
