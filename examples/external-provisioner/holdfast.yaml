# A module whose templated files another program places. It needs no root; the script needs curl and jq.
#
#   holdfast run examples/external-provisioner &
#   holdfast status                  # the delivery is pending: greeter has not reported
#   examples/external-provisioner/provision.sh ~/.local/state/holdfast/control.sock greeter
#   holdfast status                  # applied, and ~/holdfast-examples/external-provisioner/greeting is there
vars:
  dir: "{{ facts.home }}/holdfast-examples/external-provisioner"
modules: [greeter]
