# shellcheck shell=sh
# Makes the agent run, now and at boot. One that runs already starts again if it has new settings, or if the first
# argument is not empty.
main_pid() { systemctl show --property MainPID --value holdfast.service; }
systemctl --quiet enable holdfast.service
if { [ -n "$1" ] || [ -e /run/holdfast-has-new-settings ]; } && systemctl --quiet is-active holdfast.service; then
  old=$(main_pid)
  # A reload lets it finish the work in hand first.
  systemctl reload holdfast.service
  tenths=0
  while [ "$(main_pid)" = "$old" ]; do
    if [ $((tenths += 1)) -gt 3000 ]; then
      echo 'error: the agent is still busy after five minutes; it reads its new settings when it is done' >&2
      exit 1
    fi
    sleep 0.1
  done
fi
if ! systemctl start holdfast.service; then
  journalctl --quiet --no-pager --lines 10 --output cat --unit holdfast.service >&2
  exit 1
fi
rm -f /run/holdfast-has-new-settings
