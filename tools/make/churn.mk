# Random changes under real connections. CHURN='--seed 2' and SOAK='--minutes 5' pass options.
.PHONY: churn soak nat-loads direct-loads
LOADS = queries time_wait vanishing
DIRECT_LOADS = dns other_udp fixed_ports short_tcp clients

churn: packages-test binary
	@$(RUN_PYTHON) -u -m lab.churn $(CHURN)
	@$(RUN_PYTHON) -u -m lab.churn --flood 20000 $(CHURN)
	@$(RUN_PYTHON) -u -m lab.nat_loads $(LOADS)
	@$(RUN_PYTHON) -u -m lab.direct_loads $(DIRECT_LOADS)

soak: packages-test binary
	@$(RUN_PYTHON) -u -m lab.soak $(SOAK)
	@$(RUN_PYTHON) -u -m lab.nat_loads idle
	@$(RUN_PYTHON) -u -m lab.direct_loads --seconds 960 short_tcp clients

nat-loads: packages-test binary
	@$(RUN_PYTHON) -u -m lab.nat_loads $(LOADS)

direct-loads: packages-test binary
	@$(RUN_PYTHON) -u -m lab.direct_loads $(DIRECT_LOADS)
