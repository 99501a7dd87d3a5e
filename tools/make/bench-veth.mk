# Packets a second on real frames. KATRAN=PATH adds Katran's BPF object, and PATHS='NAME...' picks
# what forwards them.
VETH_LOOP := tools/bench/veth_loop
VETH_OBJECTS := $(BUILD)/$(VETH_LOOP)/loop.o $(BUILD)/$(VETH_LOOP)/verify.o

.PHONY: bench bench-veth veth-loop
bench: bench-veth

bench-veth: packages-bench veth-loop
	@$(RUN_PYTHON) tools/bench/veth.py --tool $(BUILD)/veth-loop \
		$(if $(KATRAN),--katran '$(KATRAN)') $(PATHS)

test-long: veth-loop

veth-loop: binary
	+@$(SUBMAKE) -s $(BUILD)/veth-loop

$(BUILD)/veth-loop: $(VETH_OBJECTS) $(filter-out %/meter.o %/runner.o %/tag.o,$(METER_OBJECTS)) \
		$(filter $(BUILD)/user/base/%,$(OBJECTS))
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

$(BUILD)/$(VETH_LOOP)/loop.o: $(BUILD)/$(VETH_LOOP)/far_end.skel.h
$(BUILD)/$(VETH_LOOP)/loop.o $(BUILD)/$(VETH_LOOP)/loop.tidy: INCLUDES += -isystem $(BUILD)/$(VETH_LOOP)
# Marks are written as 16-bit words into frames of bytes.
$(VETH_OBJECTS): COMPILE += -fno-strict-aliasing

-include $(wildcard $(BUILD)/$(VETH_LOOP)/*.d)
