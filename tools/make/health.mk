# The prober on its own, for tests/health.
HEALTH_DRIVER = $(BUILD)/tests/health/driver

$(HEALTH_DRIVER): $(HEALTH_DRIVER).o $(BUILD)/user/config/traits.o $(BUILD)/user/config/health.o \
	$(filter $(BUILD)/user/base/% $(BUILD)/user/health/%,$(OBJECTS))
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

.PHONY: health-driver
health-driver: binary
	+@$(SUBMAKE) -s $(HEALTH_DRIVER)

test-python test-vm: health-driver
