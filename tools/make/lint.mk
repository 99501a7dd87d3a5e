# `make lint` runs every check, and `make format` rewrites C to pass the first of them.
# FILES='PATH...' narrows either to some files or folders.
FILES ?= bpf include user tests tools
find_files = $(sort $(shell find $(wildcard $(FILES)) -name corpus -prune -o -name '$(1)' -print))

C_FILES = $(call find_files,*.[ch])
BPF_SOURCES = $(filter %.bpf.c,$(C_FILES))
HOST_SOURCES = $(filter-out %.bpf.c %.h,$(C_FILES))
PYTHON_FILES = $(call find_files,*.py)
TYPED_FILES = $(filter-out tests/%,$(PYTHON_FILES))
LINTS := lint-format lint-cycles lint-structs lint-python lint-shell lint-tidy lint-gcc lint-clang

.PHONY: lint format $(LINTS) every-object

lint: packages-lint
	+@$(SUBMAKE) -s -k --output-sync=target $(LINTS)

format: packages-lint
	clang-format-$(LLVM_VERSION) -i $(C_FILES)

lint-format: packages-lint
	$(if $(C_FILES),clang-format-$(LLVM_VERSION) --dry-run -Werror $(C_FILES))

lint-python: packages-lint
	$(if $(PYTHON_FILES),$(PYTHON) -m flake8 $(PYTHON_FILES))
	$(if $(TYPED_FILES),$(PYTHON) -m mypy --cache-dir $(BUILD)/mypy $(TYPED_FILES))

lint-shell: packages-lint
	shellcheck .ci/run $(call find_files,*.sh)

# A module is a .c file and the .h file of the same name. tsort fails on a cycle, and lists it.
lint-cycles:
	grep -r '^#include "' user | sed -E 's|^user/(.*)\.[ch]:#include "(.*)\.h".*|\1 \2|' | tsort >/dev/null

# Lists each struct that shares its name with another, and fails if there is any.
lint-structs:
	! grep -rnoE '\<struct \w+ \{' bpf include user | sort -k2 | uniq -D -f1 | grep .

lint-gcc: COMPILER = $(CC)
lint-clang: COMPILER = $(CLANG)
lint-gcc lint-clang: lint-%: packages-lint
	+@$(SUBMAKE) BUILD=$(BUILD)/lint-$* CC='$(COMPILER)' WERROR=-Werror every-object

every-object: $(HOST_SOURCES:%.c=$(BUILD)/%.o) $(BPF_SOURCES:%.c=$(BUILD)/%.o)

# The object is rebuilt when its source or a header changes, and only then is it checked again.
lint-tidy: lint-clang
	+@$(SUBMAKE) BUILD=$(BUILD)/lint-clang CC=$(CLANG) \
		$(patsubst %.c,$(BUILD)/lint-clang/%.tidy,$(HOST_SOURCES) $(BPF_SOURCES))

TIDY = clang-tidy-$(LLVM_VERSION) --quiet $*.c -- -fno-caret-diagnostics

$(BUILD)/%.tidy: $(BUILD)/%.o .clang-tidy
	$(TIDY) $(if $(filter %.bpf,$*),$(BPF_FLAGS),$(STANDARD) $(INCLUDES))
	@touch $@
