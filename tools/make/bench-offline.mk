# How long the `ring` and `redis` commands take. CASES='tune diff' picks some.
.PHONY: bench bench-offline
bench: bench-offline

bench-offline: packages-test binary
	@$(RUN_PYTHON) tools/bench/offline.py $(CASES)
