# shellcheck shell=sh disable=SC2317
# The start of every script that runs on another host. The first argument is the line that `begin` prints, and the
# second says whether a password for sudo comes first on standard input.
mark=$1 has_password=$2
shift 2
[ -z "$has_password" ] || IFS= read -r password

if [ "$(id -u)" = 0 ]; then
  as_root() { "$@"; }
else
  as_root() { sudo -n -- "$@"; }
  command -v sudo >/dev/null || exit 96
  [ -z "$has_password" ] || printf '%s\n' "$password" | sudo -S -p '' -v || exit 97
fi

need_root() { as_root true || exit 97; }

# It asks sudo for nothing but holdfast, since that may be all that this user is allowed.
need_holdfast() {
  command -v holdfast >/dev/null || exit 98
  as_root holdfast --version >/dev/null </dev/null || exit 97
}

# Sets `scratch` to a private directory that goes when the script ends.
make_scratch() {
  scratch=$(mktemp -d "${TMPDIR:-/tmp}/holdfast.XXXXXXXXXX") || exit
  trap 'chmod -R u+rwX "$scratch"; rm -rf "$scratch"' EXIT
  trap 'exit 1' HUP INT PIPE TERM
}

# Nothing on the host has changed until this is called. What a login script printed before it is not the answer.
begin() { printf '\n%s\n' "$mark"; }
