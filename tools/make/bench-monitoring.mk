# `make bench-monitoring` times metrics, `top` and `flows` at the largest sizes. CASES=backends
# or CASES=flows picks a half.
.PHONY: bench-monitoring
bench: bench-monitoring

bench-monitoring: all packages-demo
	$(RUN_PYTHON) tools/bench/monitoring.py $(CASES)
