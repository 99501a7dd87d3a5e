# libringlb, shared and static. It needs only libc, and shows no symbol but its own.
SONAME := libringlb.so.1
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)
LIBRINGLB_OBJECTS := $(filter $(BUILD)/user/lib/%,$(OBJECTS)) \
	$(patsubst %,$(BUILD)/user/ring/%.o,balanced calibrate cells ketama pack place points)

.PHONY: library
all: library
library: $(BUILD)/libringlb.a $(BUILD)/libringlb.so

$(LIBRINGLB_OBJECTS): COMPILE += -fPIC -fno-semantic-interposition

# It stays loaded, since another library's signal handler may come to call its own.
$(BUILD)/$(SONAME): $(LIBRINGLB_OBJECTS) user/lib/ringlb.map
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -pthread $(LIBRINGLB_OBJECTS) -o $@ \
		-Wl,-soname,$(SONAME),--version-script=user/lib/ringlb.map,-z,defs,-z,nodelete,-z,now

$(BUILD)/libringlb.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

$(BUILD)/libringlb.o: $(LIBRINGLB_OBJECTS)
	$(CC) -r -nostdlib $^ -o $@
	$(OBJCOPY) --wildcard --keep-global-symbol='ringlb_*' $@

$(BUILD)/libringlb.a: $(BUILD)/libringlb.o
	$(AR) rcs $@ $<
