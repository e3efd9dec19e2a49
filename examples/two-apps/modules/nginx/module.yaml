# What every instance of the app needs. It is applied once, however many ask for it.
packages:
  nginx:

directories:
  /srv/apps: {mode: 0755}

services:
  nginx: {state: running, enabled: true, on_notify: reload, validate: nginx -t}
