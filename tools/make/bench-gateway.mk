# The gateway's CPU for each request, beside twemproxy. PREDIXY=PATH adds predixy's binary to the
# comparison, and LOADS='NAME...' picks loads; LOADS=--targets picks those that have a target.
.PHONY: bench bench-gateway bench-gateway-tls
bench: bench-gateway bench-gateway-tls

bench-gateway: packages-bench binary
	@$(RUN_PYTHON) tools/bench/gateway.py $(if $(PREDIXY),--predixy '$(PREDIXY)') $(LOADS)

# The same with TLS, beside the plain gateway behind HAProxy and stunnel.
bench-gateway-tls: packages-bench binary
	@$(RUN_PYTHON) tools/bench/gateway_tls.py $(LOADS)
