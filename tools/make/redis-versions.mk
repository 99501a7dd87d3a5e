# `make test-redis-versions` runs the gateway's tests against newer servers than Debian's. They come
# from conda-forge, so it needs micromamba. REDIS_VERSIONS='redis-7.4' picks others.
REDIS_VERSIONS ?= redis-8.8 valkey-9.1
REDIS_FOLDER = $(abspath $(BUILD))/servers

.PHONY: test-redis-versions

test-redis-versions: packages-test binary $(REDIS_VERSIONS:%=$(REDIS_FOLDER)/%/bin/redis-server)
	@status=0; for server in $(REDIS_VERSIONS); do \
		echo "== $$server"; \
		REDIS_SERVER=$(REDIS_FOLDER)/$$server/bin/redis-server $(RUN_PYTEST) \
			$(or $(PYTEST),-n $(WORKERS) tests/gateway) || status=1; \
	done; exit $$status

# redis-8.8 is the package redis-server=8.8. Valkey's package has a redis-server too.
$(REDIS_FOLDER)/%/bin/redis-server:
	@command -v micromamba >/dev/null || \
		{ echo "install micromamba, or set REDIS_SERVER=PATH for make test" >&2; exit 1; }
	micromamba create --quiet --yes --override-channels --channel conda-forge \
		--prefix $(REDIS_FOLDER)/$* $(subst -,-server=,$*)
