# `make test-clients` takes real client libraries through a failover behind the gateway. BullMQ and
# ioredis come from npm, and need Node.js 26. PYTEST='-k rq' narrows it.
CLIENTS := tests/gateway/clients
CLIENTS_BUILD = $(abspath $(BUILD))/clients

.PHONY: test-clients

test-clients: packages-test packages-clients binary $(CLIENTS_BUILD)/node_modules \
		$(CLIENTS_BUILD)/with_go_redis
	CLIENTS_BUILD=$(CLIENTS_BUILD) $(RUN_PYTEST) -n 4 $(CLIENTS)/libraries.py $(PYTEST)

$(CLIENTS_BUILD)/node_modules: $(CLIENTS)/package.json $(CLIENTS)/package-lock.json
	@command -v npm >/dev/null || { echo "install Node.js 26, with npm" >&2; exit 1; }
	mkdir -p $(@D)
	cp $^ $(@D)
	cd $(@D) && npm ci --engine-strict --ignore-scripts --no-audit --no-fund
	touch $@

# Debian keeps Go's libraries as source, in a GOPATH.
$(CLIENTS_BUILD)/with_go_redis: $(CLIENTS)/with_go_redis.go | packages-clients
	GO111MODULE=off GOPATH=/usr/share/gocode GOCACHE=$(CLIENTS_BUILD)/go-cache CGO_ENABLED=0 \
		go build -o $@ $<
