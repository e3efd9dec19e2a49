# What every instance of the app needs. It is applied once, before them.
packages:
  busybox:

directories:
  /srv/apps: {mode: 0755}
