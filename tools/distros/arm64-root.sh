#!/bin/sh
# Usage: arm64-root.sh MIRROR ROOT
# Unpacks this Debian's arm64 packages, running none of them. The folder serves as the cross
# compiler's sysroot, and as the guest's root. gcc is there for its start files and libgcc.
set -eu

mirror=$1 root=$2
lists=$(dirname "$0")/../packages
packages="$(grep '^[^#].*-dev$' "$lists/build.txt") $(grep -v '^#' "$lists/demo.txt")
	$(grep '^python3-' "$lists/test.txt")
	bpftool gcc linux-image-arm64 busybox-static base-passwd dash coreutils sed grep"

rm -rf "$root.new"
mkdir -p "$root.new"
mmdebstrap --quiet --variant=extract --architectures=arm64 --include="$(echo "$packages" | xargs)" \
	"$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" "$root.new" "$mirror"
cd "$root.new"

# What the packages' scripts would have done.
mkdir -p dev proc sys run tmp
cp usr/share/base-passwd/passwd.master etc/passwd
cp usr/share/base-passwd/group.master etc/group
[ -e lib ] || ln -s usr/bin usr/sbin usr/lib .
depmod --basedir . "$(ls lib/modules)"
/usr/bin/python3 -m compileall -qq -j 0 -s "$PWD" -p / "$PWD"/usr/lib/python3* || true
# The linker would follow these out of the folder.
find usr/lib -lname '/*' -name '*.so' -exec sh -c 'ln -sfr ".$(readlink "$1")" "$1"' link {} \;

cd - >/dev/null
rm -rf "$root"
mv "$root.new" "$root"
