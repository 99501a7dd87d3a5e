# `make nginx-module` builds the module for Debian's nginx, or for the source tree in NGINX_SOURCE.
# `make deb-nginx` leaves its package in DEBS.
NGINX_SOURCE ?= /usr/share/nginx/src
NGINX_MODULE := $(BUILD)/ngx_http_ringlb_module.so
NGINX_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard user/nginx/*.c))
NGINX_CONFIGURED := $(BUILD)/nginx/ngx_auto_config.h
NGINX_FOLDERS := core event event/modules event/quic os/unix http http/modules http/v2 http/v3

.PHONY: nginx-module deb-nginx bench bench-nginx bench-tier

nginx-module: packages-build packages-nginx
	+@$(SUBMAKE) -s $(NGINX_MODULE)

# It stays loaded, since libringlb sets a signal handler.
$(NGINX_MODULE): $(NGINX_OBJECTS) $(BUILD)/libringlb.a
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -pthread -Wl,--exclude-libs,ALL,-z,nodelete $^ -o $@

$(NGINX_OBJECTS): $(NGINX_CONFIGURED)
$(NGINX_OBJECTS): private COMPILE += -fPIC -fvisibility=hidden
$(NGINX_OBJECTS) $(NGINX_OBJECTS:.o=.tidy): private INCLUDES += -isystem $(BUILD)/nginx \
	$(NGINX_FOLDERS:%=-isystem $(NGINX_SOURCE)/src/%)

# Only the headers that `configure` writes are used. --with-compat makes nginx's structs the same
# whatever its other options are. A package's files keep their old dates, but its folder's is new.
$(NGINX_CONFIGURED): $(wildcard $(NGINX_SOURCE)/src/core) | packages-build packages-nginx
	@mkdir -p $(@D)
	cd $(NGINX_SOURCE) && CFLAGS=-O0 bash ./configure --with-cc='$(CC)' --with-compat \
		--with-http_ssl_module --builddir=$(abspath $(@D)) >$(abspath $(@D))/log 2>&1 || \
		{ tail $(abspath $(@D))/log; exit 1; }

deb-nginx: packages-deb nginx-module
	rm -rf $(BUILD)/deb-nginx
	tools/packaging/nginx/build-deb.sh $(NGINX_MODULE) $(BUILD)/deb-nginx $(VERSION) \
		'$(abspath $(DEBS))'

demo test-python test-long: nginx-module
packages-test: packages-nginx

# nginx's CPU for a request, and the delay of a change, beside stock nginx's. NGINX_FLAGS=--help
# lists options.
bench: bench-nginx bench-tier
bench-nginx: packages-bench binary nginx-module
	@$(RUN_PYTHON) tools/bench/nginx_module.py $(NGINX_FLAGS)

# What moving a cache tier costs its origin. TIER_FLAGS='--svg docs/tier.svg' redraws the plot.
bench-tier: packages-bench binary nginx-module
	@$(RUN_PYTHON) tools/bench/cache_tier.py $(TIER_FLAGS)

-include $(NGINX_OBJECTS:.o=.d)
