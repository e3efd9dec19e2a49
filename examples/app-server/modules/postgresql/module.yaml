# A PostgreSQL server with its roles and databases; nothing here ever deletes data
#
# A database that leaves `databases` stays. A role that leaves `roles` keeps what it owns, and can no longer log in.

# PostgreSQL cuts a name at 63 bytes; `manage` refuses a longer one.
x-name: &name '[^[:cntrl:]]{1,63}'

params:
  version:
    type: int
    default: "{{ {'bookworm': 15, 'jammy': 14, 'noble': 16}.get(facts.os_codename, 17) }}"
    min: 14
    doc: the major version; by default the one that the system ships
  port: {type: int, default: 5432, min: 1024, max: 65535}
  listen:
    type: list
    default: [localhost]
    each: {type: string, match: '\*|[A-Za-z0-9.:-]+'}
    doc: addresses, or * for all; with none there is only the Unix socket
  settings:
    type: map
    default: {}
    match: '[a-z_][a-z0-9_.]*'
    each: {type: string, match: '[^[:cntrl:]]*'}
    doc: as in postgresql.conf; a change restarts the server
  roles:
    type: map
    default: {}
    # pg_hba.conf reads a name that starts with a slash as a regular expression, even in quotes.
    match: '[^/[:cntrl:]][^[:cntrl:]]{0,62}'
    doc: by name; each can log in
    each:
      type: map
      fields:
        password_secret:
          type: string
          default: null
          doc: the name of the site's secret that is its password; a system user of the same name needs none
        from:
          type: list
          default: []
          each: {type: string, match: '[0-9A-Fa-f.:]+/[0-9]{1,3}'}
          doc: networks besides this host from which it may log in, over TLS, as in 192.0.2.0/24
  databases:
    type: map
    default: {}
    match: *name
    doc: by name
    each:
      type: map
      fields:
        owner: {type: string, default: postgres, match: *name}
        locale: {type: string, default: C.UTF-8, doc: counts only when the database is made}
        extensions: {type: list, default: [], each: {type: string, match: *name}}

vars:
  postgresql_etc: "/etc/postgresql/{{ version }}/main"
  postgresql_server: "postgresql@{{ version }}-main"
  postgresql_manage: /usr/local/lib/holdfast/postgresql/manage
  postgresql_cluster: "{{ version }}/main"
  postgresql_role_commands: "{{ roles | map('regex_replace', '^', 'command:postgresql role ') | list }}"

packages:
  "postgresql-{{ version }}": {recommends: false, after: [check:postgresql-has-no-other-version]}

files:
  "{{ postgresql_manage }}": {source: manage, mode: 0755, owner: root}
  /usr/local/lib/holdfast/postgresql/password-matches: {source: password-matches, mode: 0755, owner: root}
  "{{ postgresql_etc }}/conf.d/holdfast.conf":
    content: |
      # Holdfast's module `postgresql` writes this file.
      port = {{ port }}
      listen_addresses = '{{ listen | join(',') }}'
      {%- for name, value in settings.items() %}
      {{ name }} = '{{ value | replace('\\', '\\\\') | replace("'", "''") }}'
      {%- endfor %}
    # It has no `mode`, so only its owner can read it if a setting holds a secret.
    owner: postgres
    validate: ["/usr/lib/postgresql/{{ version }}/bin/postgres", -C, port, -D, /, -c, "config_file=%s"]
    after: ["package:postgresql-{{ version }}"]
    notify: ["service:{{ postgresql_server }}"]

lines:
  postgresql-remote-logins:
    path: "{{ postgresql_etc }}/pg_hba.conf"
    markers: "#"
    line: |
      # Who may log in from other hosts.
      {%- for name, role in roles.items() %}{% for network in role['from'] %}
      hostssl all "{{ name | replace('"', '""') }}" {{ network }} scram-sha-256
      {%- endfor %}{% endfor %}
    after: ["package:postgresql-{{ version }}"]
    notify: [service:postgresql]

services:
  "{{ postgresql_server }}": {state: running}
  # This unit starts the clusters at boot, and passes a reload on to them.
  postgresql: {state: running, enabled: true, on_notify: reload, after: ["service:{{ postgresql_server }}"]}

# Names and passwords go in the environment, where neither a shell nor another user reads them.
commands:
  "postgresql role {{ item.key }}":
    for_each: "{{ roles }}"
    user: postgres
    env: {PGCLUSTER: "{{ postgresql_cluster }}", ROLE: "{{ item.key }}"}
    unless: ["{{ postgresql_manage }}", has-role]
    run: ["{{ postgresql_manage }}", add-role]
    undo: ["{{ postgresql_manage }}", lock-role]
    after: [service:postgresql]
  "postgresql password {{ item.key }}":
    for_each: "{{ roles }}"
    when: item.value.password_secret is not none
    user: postgres
    env:
      PGCLUSTER: "{{ postgresql_cluster }}"
      ROLE: "{{ item.key }}"
      PASSWORD: "{{ secret(item.value.password_secret) }}"
    unless: ["{{ postgresql_manage }}", has-password]
    run: ["{{ postgresql_manage }}", set-password]
    after: ["command:postgresql role {{ item.key }}"]
  "postgresql database {{ item.key }}":
    for_each: "{{ databases }}"
    user: postgres
    env:
      PGCLUSTER: "{{ postgresql_cluster }}"
      DATABASE: "{{ item.key }}"
      ROLE: "{{ item.value.owner }}"
      LOCALE: "{{ item.value.locale }}"
      EXTENSIONS: "{{ item.value.extensions | to_json }}"
    unless: ["{{ postgresql_manage }}", has-database]
    run: ["{{ postgresql_manage }}", add-database]
    after: [service:postgresql, "{{ postgresql_role_commands }}"]

checks:
  # A new major version starts with no data, and apps would find their databases empty. Its package may have made such a
  # cluster already, on a spare port; pg_upgradecluster leaves the old cluster to be started by hand.
  postgresql-has-no-other-version:
    run: |
      own={{ postgresql_etc }}
      test -e $own/conf.d/holdfast.conf || grep -Eqs '^port *= *{{ port }}\b' $own/postgresql.conf && exit
      for other in /etc/postgresql/*/main; do
        test -e "$other/postgresql.conf" || continue
        if test -e $own/postgresql.conf; then
          test "$(echo "$other" | grep -Eo '[0-9]+' | head -n 1)" -lt {{ version }} || continue
          grep -qs '^auto' "$other/start.conf" || continue
        fi
        echo "$other is the cluster of another version: give that as \`version\`, or run pg_upgradecluster first"
        exit 1
      done
    within: 0s
  postgresql-answers:
    run: [runuser, -u, postgres, --, env, "PGCLUSTER={{ postgresql_cluster }}", "{{ postgresql_manage }}", check]
    within: 10s
    after: [service:postgresql]
