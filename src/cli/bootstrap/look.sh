# shellcheck shell=sh
# Prints what bootstrap needs to know of a box, as fields that end in NUL. It changes nothing.
dpkg --print-architecture 2>/dev/null || true
printf '\0'
[ ! -d /run/systemd/system ] || printf yes
printf '\0'
if [ "$(dpkg-query -Wf '${db:Status-Status}' holdfast 2>/dev/null)" = installed ]; then
  dpkg-query -Wf '${Version}' holdfast
fi
printf '\0'
LC_ALL=C apt-cache policy '^holdfast$' 2>/dev/null | sed -n '/(none)/d; s/^ *Candidate: //p'
printf '\0'
