#!/bin/sh
# Usage: try.sh MIRROR SUITE TARGET...
# Makes the targets as a new user would, in a bare Debian that is thrown away afterwards.
set -eu

mirror=$1 suite=$2
shift 2
root=$(mktemp -d "${TMPDIR:-/var/tmp}/ringlb-$suite-XXXXXX")
trap 'rm -rf --one-file-system "$root"' EXIT
trap 'exit 130' INT TERM HUP
chmod 755 "$root"

echo "== Debian $suite"
debootstrap --variant=minbase --include=make "$suite" "$root" "$mirror" | tail -n 1
echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/no-fsync"
apt-config dump | grep -i '^Acquire::.*proxy' >"$root/etc/apt/apt.conf.d/proxy" || true

# The history, and the files as they are now.
git clone --quiet --no-checkout . "$root/ringlb"
git -C "$root/ringlb" reset --quiet
git ls-files -z --cached --others --exclude-standard |
	tar --create --null --files-from=- --ignore-failed-read | tar --extract --directory="$root/ringlb"

for target; do
	"$(dirname "$0")/enter.sh" "$root" make --directory=/ringlb --no-print-directory "$target"
done
