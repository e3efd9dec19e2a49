# shellcheck shell=sh
# Installs the package on standard input, whose SHA-256 is the first argument; with none, the one that apt offers.
export DEBIAN_FRONTEND=noninteractive
install() { apt-get install -qy -oDPkg::Lock::Timeout=300 -oDpkg::Options::=--force-confold "$@" </dev/null >&2; }
if [ -z "$1" ]; then
  install holdfast
  exit
fi

# /tmp may be a small tmpfs.
scratch=$(mktemp -d /var/tmp/holdfast.XXXXXXXXXX)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT PIPE TERM
chmod 755 "$scratch"
deb=$scratch/holdfast.deb
cat >"$deb"
if [ "$(sha256sum <"$deb")" != "$1  -" ]; then
  echo 'error: the package did not arrive whole' >&2
  exit 1
fi
# shellcheck disable=SC2016 # dpkg-deb expands it
if ! found=$(dpkg-deb -W --showformat '${Package} for ${Architecture}' "$deb" 2>/dev/null); then
  found='not a Debian package'
fi
wanted="holdfast for $(dpkg --print-architecture)"
if [ "$found" != "$wanted" ]; then
  echo "error: the file that was sent is $found, and the box needs $wanted" >&2
  exit 2
fi
# What it recommends is wanted, but a box that cannot reach a mirror must still get its agent.
install "$deb" || install --no-install-recommends "$deb"
