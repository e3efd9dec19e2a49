# One instance of an app from a release archive. Its bin/serve listens on $PORT, and answers /health.
params:
  port: {type: int, min: 1024, max: 65535}
  version: {type: string, match: '[0-9][A-Za-z0-9.+-]*'}
  url: {type: string, doc: of the release's archive}
  sha256: string
  database: {type: string, doc: the name of its database and of its role}
  password_secret: {type: string, doc: the name of the secret that is the role's password}

vars:
  release_dir: "/opt/{{ instance }}/{{ version }}"

users:
  "{{ instance }}": {system: true}

# Each release has a directory of its own, and the old one goes only after the checks have passed.
directories:
  "{{ release_dir }}": {archive: "{{ url }}", sha256: "{{ sha256 }}", strip: 1, notify: ["service:{{ instance }}"]}

edits:
  environment:
    path: "/etc/default/{{ instance }}"
    format: env
    set:
      PORT: "{{ port }}"
      PGHOST: localhost
      PGUSER: "{{ database }}"
      PGDATABASE: "{{ database }}"
      PGPASSWORD: "{{ secret(password_secret) | regex_replace('\\r?\\n\\Z', '') }}"
    notify: ["service:{{ instance }}"]

files:
  "/etc/systemd/system/{{ instance }}.service":
    content: |
      [Unit]
      After=network.target postgresql.service

      [Service]
      User={{ instance }}
      EnvironmentFile=/etc/default/{{ instance }}
      WorkingDirectory={{ release_dir }}
      ExecStart={{ release_dir }}/bin/serve
      Restart=on-failure
      NoNewPrivileges=yes

      [Install]
      WantedBy=multi-user.target

services:
  "{{ instance }}": {state: running, enabled: true}

checks:
  healthy: {http: "http://127.0.0.1:{{ port }}/health", within: 10s}
