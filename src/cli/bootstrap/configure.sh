# shellcheck shell=sh
# Takes a compressed tar of files for /etc/holdfast on standard input.
#   try WORD...    runs holdfast with those files in place of the box's, which stay as they are
#   keep NAME...   puts those that differ in place, each whole or not at all
verb=$1
shift
umask 077
# Beside /etc/holdfast, so that the config file's relative paths mean the same, and a move is a rename.
scratch=$(mktemp -d /etc/.holdfast.XXXXXXXXXX)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT PIPE TERM

if [ "$verb" = try ]; then
  cp -a /etc/holdfast/. "$scratch"
  chmod 700 "$scratch"
  tar -xzmp -f - -C "$scratch"
  HOLDFAST_CONFIG=$scratch/config.yaml holdfast --json "$@" </dev/null
  exit
fi

tar -xzmp -f - -C "$scratch"
for name; do
  cmp -s "$scratch/$name" "/etc/holdfast/$name" && continue
  [ "$name" != config.yaml ] || [ ! -e /etc/holdfast/config.yaml ] ||
    chmod --reference=/etc/holdfast/config.yaml "$scratch/$name"
  sync "$scratch/$name"
  # agent.sh removes this, so that a run that is cut before it still restarts the agent when it is repeated.
  touch /run/holdfast-has-new-settings
  mv -f "$scratch/$name" "/etc/holdfast/$name"
done
sync /etc/holdfast
