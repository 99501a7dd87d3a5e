# `make` builds build/ringlb. The other targets are in tools/make/.
VERSION := 0.2.0
BUILD ?= build
LLVM_VERSION := 19
CLANG ?= clang-$(LLVM_VERSION)
# The code is C23, for GCC 16. Debian 12 and 13 have no GCC so new, and there the clang that compiles
# the BPF programs compiles the rest too.
ifeq ($(origin CC),default)
CC := $(shell [ "$$(gcc -dumpversion 2>/dev/null | cut -d. -f1)" -ge 16 ] 2>/dev/null && echo gcc || echo $(CLANG))
endif
STANDARD := -std=gnu23
BPFTOOL ?= /usr/sbin/bpftool
# Debian's Python packages belong to this interpreter, whichever comes first on the path.
PYTHON ?= /usr/bin/python3
RUN_PYTHON = PYTHONPATH=tools CC='$(CC) $(STANDARD)' RINGLB=$(abspath $(BUILD)/ringlb) $(PYTHON)
export PATH := $(PATH):/usr/sbin:/sbin
SUBMAKE = $(MAKE) --no-print-directory $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc))

LIBRARIES := libbpf libxdp glib-2.0 yaml-0.1 jansson libevent libmnl hiredis zlib ncursesw libpcap \
	libsystemd liburing libcares openssl
WARNINGS := -Wall -Wextra -Wshadow -Wno-unused-parameter -Wno-missing-field-initializers $(WERROR)

CFLAGS ?= -O2 -g
# These expand only in recipes, once `packages-build` has installed pkg-config and the compilers.
INCLUDES = -D_GNU_SOURCE -DRINGLB_VERSION='"$(VERSION)"' -Iinclude -Iuser -isystem $(BUILD)/bpf \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES)))
# libbpf, the kernel and hash keys need the whole of an initialized struct or union to be zero.
ZERO_PADDING = $(if $(findstring clang,$(CC)),,-fzero-init-padding-bits=all)
COMPILE = $(CC) $(STANDARD) $(ZERO_PADDING) -pthread $(WARNINGS) $(INCLUDES) $(CPPFLAGS) $(CFLAGS) \
	-MMD -MP
LDLIBS = -Wl,--as-needed $(shell pkg-config --libs $(LIBRARIES)) -lhttp_parser -pthread -lm -lresolv
# The CPU that $(CC) compiles for, such as x86_64, and the kernel's name for it.
CPU = $(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))
KERNEL_ARCH = $(patsubst x86_64,x86,$(patsubst aarch64,arm64,$(CPU)))
# BPF programs see the kernel's and libbpf's headers, and none of the C library's.
BPF_FLAGS = -target bpf -mcpu=v3 $(STANDARD) -O2 -g -ffreestanding $(WARNINGS) -Iinclude \
	-isystem $(CURDIR)/bpf/libc -idirafter $(SYSROOT)/usr/include/$(CPU)-linux-gnu \
	-D__TARGET_ARCH_$(KERNEL_ARCH)

SOURCES := $(filter-out user/nginx/%,$(wildcard user/*/*.c user/*/*/*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
LIBRARY_OBJECTS := $(filter-out %/cli/main.o,$(OBJECTS))
SKELETONS := $(patsubst bpf/%.bpf.c,$(BUILD)/bpf/%.skel.h,$(wildcard bpf/*.bpf.c))

.PHONY: all clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(BUILD)/ringlb

$(BUILD)/ringlb: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

$(BUILD)/%.o: %.c | packages-build
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(filter $(BUILD)/user/dataplane/% $(BUILD)/user/receive/%,$(OBJECTS)): $(SKELETONS)
$(OBJECTS): | $(SKELETONS)

$(BUILD)/%.bpf.o: %.bpf.c | packages-build
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -MMD -MP -c $< -o $@

# Linking drops the DWARF and keeps the BTF.
$(BUILD)/%.skel.h: $(BUILD)/%.bpf.o
	$(BPFTOOL) gen object $(@:.skel.h=.linked.o) $<
	$(BPFTOOL) gen skeleton $(@:.skel.h=.linked.o) name $(*F)_bpf > $@

clean:
	rm -rf $(BUILD)

include $(wildcard tools/make/*.mk)
-include $(OBJECTS:.o=.d) $(SKELETONS:.skel.h=.bpf.d)
