#!/bin/sh
# Usage: build-deb.sh MODULE WORK VERSION OUTPUT
# Packages the nginx module, in the empty folder WORK. dh_nginx adds the `load_module` file, the
# scripts that enable it, and the dependency on this nginx's ABI.
set -eu
umask 022

here=$(cd "$(dirname "$0")" && pwd)
top=$here/../../..
package=libnginx-mod-http-ringlb
tree=$2/debian/$package

install -D -m 644 -t "$tree/usr/lib/nginx/modules" "$1"
install -D -m 644 -t "$tree/usr/share/doc/$package" "$top/docs/caches.md" "$top/docs/tier.svg"
install -D -m 644 -t "$tree/usr/share/doc/$package/examples" "$top"/docs/examples/nginx-*.conf
install -m 755 -t "$tree/usr/share/doc/$package/examples" "$top/docs/examples/hit-rate-above.sh"
install -m 644 "$top/LICENSE" "$tree/usr/share/doc/$package/copyright"
cp "$here/control" "$2/debian/"
cat >"$2/debian/changelog" <<END
$package ($3) unstable; urgency=medium

  * See ringlb's CHANGELOG.md.

 -- $(sed -n 's/^Maintainer: //p' "$here/control")  $(date -R -r "$1")
END

cd "$2"
export DEB_RULES_REQUIRES_ROOT=no
dh_nginx
dh_installchangelogs
dh_compress --exclude=examples --exclude=caches.md --exclude=tier.svg
dh_strip --no-automatic-dbgsym
dh_shlibdeps
dh_installdeb
dh_gencontrol
dh_md5sums
dh_builddeb --destdir="$4"
