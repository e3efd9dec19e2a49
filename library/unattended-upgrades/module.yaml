# Installs Debian's security updates every day
#
# A package that the site gives a `version` or a `hold` is left alone.
params:
  at:
    type: string
    default: "06:00"
    match: '([01]?[0-9]|2[0-3]):[0-5][0-9]'
    doc: the local time from which upgrades start
  jitter_minutes: {type: int, default: 60, min: 0, doc: so that the hosts of a fleet do not all upgrade at once}
  security_only: {type: bool, default: true, doc: false also takes the updates of Debian's point releases}
  origins:
    type: list
    default: []
    each: {type: string, match: '[a-z]+=[^"[:cntrl:]]+'}
    doc: more sources to upgrade from, as in "origin=Grafana,codename=stable"; `apt-cache policy` shows the values
  exclude:
    type: list
    default: []
    each: {type: string, match: '[a-z0-9*][a-z0-9.+*-]*'}
    doc: packages that are never upgraded; * stands for any text
  reboot_at:
    type: string
    default: null
    match: '([01]?[0-9]|2[0-3]):[0-5][0-9]'
    doc: when to reboot if an upgrade asks for it; by default, never

packages:
  unattended-upgrades: {recommends: false}

files:
  # It sorts after the package's 20auto-upgrades and 50unattended-upgrades, and so has the last word.
  /etc/apt/apt.conf.d/52holdfast-unattended-upgrades:
    template: apt.conf.j2
    mode: 0644
    validate: apt-config -c %s dump >/dev/null
  /etc/systemd/system/apt-daily-upgrade.timer.d/holdfast.conf:
    content: |
      [Timer]
      OnCalendar=
      OnCalendar={{ at }}
      RandomizedDelaySec={{ jitter_minutes }}m
    mode: 0644

services:
  apt-daily.timer: {state: running, enabled: true}
  apt-daily-upgrade.timer: {state: running, enabled: true}

checks:
  unattended-upgrades-are-on:
    run: |
      eval "$(apt-config shell enable APT::Periodic::Enable upgrade APT::Periodic::Unattended-Upgrade)"
      test "$enable $upgrade" = "1 always" || { echo "a later file in /etc/apt/apt.conf.d changes APT::Periodic"; exit 1; }
    within: 0s
