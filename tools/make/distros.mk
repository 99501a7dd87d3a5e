# `make test-distros` runs the README's commands in each bare Debian. SUITES and TARGETS narrow it.
SUITES ?= bookworm trixie
TARGETS ?= demo test
DEBIAN_MIRROR = $(or $(firstword $(shell apt-get indextargets --format '$$(REPO_URI)' 'Label: Debian')),\
	$(error apt knows no Debian mirror: run `apt-get update`))

.PHONY: test-distros

test-distros: packages-distros
	@status=0; for suite in $(SUITES); do \
		tools/distros/try.sh '$(DEBIAN_MIRROR)' $$suite $(TARGETS) || status=1; \
	done; exit $$status
