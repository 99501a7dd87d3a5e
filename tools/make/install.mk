# `make install` and `make uninstall` take PREFIX and DESTDIR. `make deb` leaves packages in DEBS.
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
DATADIR ?= $(PREFIX)/share
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
UNITDIR ?= $(PREFIX)/lib/systemd/system
DEBS ?= $(BUILD)

UNITS := $(notdir $(wildcard tools/packaging/systemd/*))
MANUAL = $(DESTDIR)$(DATADIR)/man/man8/ringlb.8
COMPLETION = $(DESTDIR)$(DATADIR)/bash-completion/completions/ringlb
DOCUMENTS = $(DESTDIR)$(DATADIR)/doc/ringlb
# Writes its input to a file, making the folders on the way.
PUT := install -D -m 644 /dev/stdin
# The loader finds a library in /usr/local/lib only through its cache.
LDCONFIG = $(if $(DESTDIR),,$(if $(filter /usr/%,$(LIBDIR)),[ ! -w /etc ] || ldconfig))

.PHONY: install uninstall deb

install: binary
	install -D -m 755 $(BUILD)/ringlb '$(DESTDIR)$(BINDIR)/ringlb'
	$(BUILD)/ringlb manual | $(PUT) '$(MANUAL)'
	$(BUILD)/ringlb completion | $(PUT) '$(COMPLETION)'
	install -D -m 644 -t '$(DOCUMENTS)' LICENSE $(wildcard *.md)
	install -D -m 644 -t '$(DOCUMENTS)/docs' $(wildcard docs/*.md docs/*.svg)
	install -D -m 644 -t '$(DOCUMENTS)/examples' $(filter-out %.txt,$(wildcard docs/examples/*.*))
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)' user/lib/ringlb.h
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(BUILD)/$(SONAME) $(BUILD)/libringlb.a
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libringlb.so'
	sed -e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' -e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@VERSION@|$(VERSION)|' \
		tools/packaging/ringlb.pc.in | $(PUT) '$(DESTDIR)$(LIBDIR)/pkgconfig/ringlb.pc'
	$(LDCONFIG)
	for unit in $(UNITS); do \
		sed -e 's|@BINDIR@|$(BINDIR)|' -e '/@SANDBOX@/{r tools/packaging/sandbox.conf' -e 'd}' \
			tools/packaging/systemd/$$unit | $(PUT) '$(DESTDIR)$(UNITDIR)'/$$unit || exit; \
	done

uninstall:
	rm -f '$(DESTDIR)$(BINDIR)/ringlb' '$(MANUAL)' '$(COMPLETION)' \
		$(UNITS:%='$(DESTDIR)$(UNITDIR)/%')
	rm -f '$(DESTDIR)$(INCLUDEDIR)/ringlb.h' \
		$(patsubst %,'$(DESTDIR)$(LIBDIR)/%',$(SONAME) libringlb.so libringlb.a pkgconfig/ringlb.pc)
	rm -rf '$(DOCUMENTS)'
	$(LDCONFIG)

deb: packages-deb binary
	rm -rf $(BUILD)/deb
	+@$(SUBMAKE) -s install PREFIX=/usr DESTDIR=$(BUILD)/deb/debian/ringlb \
		LIBDIR=/usr/lib/$$(dpkg-architecture -qDEB_HOST_MULTIARCH)
	tools/packaging/build-deb.sh $(BUILD)/deb $(VERSION) '$(abspath $(DEBS))'
