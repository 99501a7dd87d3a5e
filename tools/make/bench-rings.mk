# Building and searching rings. KETAMA_PEER=PATH adds a program that times another ketama ring.
.PHONY: bench bench-rings rings-picture
bench: bench-rings

bench-rings: packages-bench binary $(BUILD)/rings-meter
	@$(RUN_PYTHON) tools/bench/rings.py --meter $(BUILD)/rings-meter \
		$(if $(KETAMA_PEER),--peer '$(KETAMA_PEER)')

rings-picture: binary
	$(RUN_PYTHON) tools/bench/rings_picture.py > docs/rings.svg

$(BUILD)/rings-meter: $(BUILD)/tools/bench/rings.o $(filter $(BUILD)/user/base/%,$(OBJECTS)) \
		$(BUILD)/libringlb.so
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -Wl,-rpath,'$$ORIGIN' $(LDLIBS) -o $@

-include $(BUILD)/tools/bench/rings.d
