#!/bin/sh
# Usage: build-deb.sh WORK VERSION OUTPUT
# Turns the tree that `make install` left in WORK/debian/ringlb into three packages in the folder
# OUTPUT: ringlb, libringlb1 and libringlb-dev.
set -eu
umask 022

sources=$(cd "$(dirname "$0")/debian" && pwd)
cd "$1"
output=$3
tree=debian/ringlb
libraries=usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)

cp "$sources/control" debian/
cat >debian/changelog <<END
ringlb ($2) unstable; urgency=medium

  * See CHANGELOG.md.

 -- $(sed -n 's/^Maintainer: //p' debian/control)  $(date -R -r $tree/usr/bin/ringlb)
END

# Usage: pack PACKAGE [BINARY]
pack() {
	root=debian/$1
	install -D -m 644 debian/copyright "$root/usr/share/doc/$1/copyright"
	gzip -9n <debian/changelog >"$root/usr/share/doc/$1/changelog.gz"
	if [ $# = 2 ]; then
		strip --strip-unneeded "$root/$2"
		dpkg-shlibdeps "$root/$2"
	fi
	(cd "$root" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
	dpkg-gencontrol -p"$1" -P"$root"
	dpkg-deb --root-owner-group --build "$root" "$output"
	rm -f debian/substvars
}

mv $tree/usr/share/doc/ringlb/LICENSE debian/copyright
install -d $tree/DEBIAN debian/libringlb1/DEBIAN debian/libringlb-dev/DEBIAN \
	"debian/libringlb1/$libraries" debian/libringlb-dev/usr/lib

mv "$tree/$libraries/libringlb.so.1" "debian/libringlb1/$libraries"
echo "libringlb 1 libringlb1 (>= $2)" >debian/libringlb1/DEBIAN/shlibs
echo "activate-noawait ldconfig" >debian/libringlb1/DEBIAN/triggers
pack libringlb1 "$libraries/libringlb.so.1"

mv "$tree/$libraries" debian/libringlb-dev/usr/lib
mv $tree/usr/include debian/libringlb-dev/usr
strip --strip-debug "debian/libringlb-dev/$libraries/libringlb.a"
pack libringlb-dev

gzip -9n $tree/usr/share/man/man8/ringlb.8
install -d $tree/etc/ringlb
for script in postinst prerm postrm; do
	install -m 755 "$sources/$script.sh" $tree/DEBIAN/$script
done
pack ringlb usr/bin/ringlb
