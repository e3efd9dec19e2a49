# A hardened OpenSSH server, with admins who log in by key; it never locks out the last one
#
# Everything here has `keep`, since dropping the module must not take the way in away either. An admin who leaves
# `admins` loses the keys and sudo that came from here. The account and its home stay.
params:
  admins:
    type: map
    default: {}
    match: '[a-z_][a-z0-9_-]{0,31}'
    doc: by user name; each has sudo with no password
    each:
      type: map
      fields:
        keys:
          type: list
          min: 1
          each: {type: string, match: '[^[:cntrl:]]+\s*'}
          doc: lines as in authorized_keys; they count besides the user's own
        shell: {type: string, default: /bin/bash}
  passwords:
    type: bool
    default: null
    doc: whether a password logs in; off if there are `admins`, and otherwise as the host has it
  root_login: {type: bool, default: true, doc: false refuses root even with a key}
  allow_users:
    type: list
    default: null
    each: {type: string, match: '[A-Za-z0-9_*?.:/@-]+'}
    doc: if given, only these and `admins` log in; patterns as for AllowUsers
  forwarding: {type: bool, default: true, doc: false turns off the forwarding of ports and agents}

vars:
  ssh_way_in: /usr/local/lib/holdfast/ssh-way-in
  ssh_had_admin: /var/lib/holdfast-ssh-had-admin
  ssh_passwords: "{{ false if admins and passwords is none else passwords }}"
  ssh_key_files: "{{ admins | map('regex_replace', '^', 'file:/etc/ssh/admin_keys/') | list }}"
  ssh_needs_admin: "{{ admins | length > 0 or passwords is false or not root_login or allow_users is not none }}"

users:
  "{{ item.key }}": {for_each: "{{ admins }}", shell: "{{ item.value.shell }}", keep: true}

packages:
  openssh-server: {recommends: false, keep: true}
  sudo: {when: admins | length > 0, keep: true}

directories:
  /etc/ssh/admin_keys: {mode: 0755, owner: root, purge: true, keep: true}

files:
  "{{ ssh_way_in }}": {source: way-in, mode: 0755, owner: root, keep: true}
  "/etc/ssh/admin_keys/{{ item.key }}":
    for_each: "{{ admins }}"
    content: "{{ item.value['keys'] | map('trim') | join('\n') }}\n"
    mode: 0644
    owner: root
    validate: ["{{ ssh_way_in }}", keys, "%s"]
    after: [package:openssh-server, "file:{{ ssh_way_in }}"]
    keep: true
  /etc/sudoers.d/holdfast-admins:
    content: "{% for name in admins %}{{ name }} ALL=(ALL:ALL) NOPASSWD: ALL\n{% endfor %}"
    mode: 0440
    owner: root
    validate: "{{ 'visudo -cqf %s' if admins else none }}"
    after: [package:sudo]
    keep: true
  # sshd takes the first value that it reads, so this file sorts first.
  /etc/ssh/sshd_config.d/00-holdfast.conf:
    template: sshd.conf.j2
    mode: 0644
    owner: root
    validate: ["{{ ssh_way_in }}", "{{ 'need-admin' if ssh_needs_admin else 'try' }}", "%s"]
    after: [package:openssh-server, "file:{{ ssh_way_in }}", file:/etc/sudoers.d/holdfast-admins, "{{ ssh_key_files }}"]
    notify: [service:ssh]
    keep: true

commands:
  # A host that never had an admin has nobody to lock out. Once it has one, the check insists on one.
  ssh-first-admin:
    run: [touch, "{{ ssh_had_admin }}"]
    creates: "{{ ssh_had_admin }}"
    only_if: ["{{ ssh_way_in }}", need-admin]
    undo: [rm, -f, "{{ ssh_had_admin }}"]
    after: [service:ssh]

services:
  ssh: {state: running, enabled: true, on_notify: reload, validate: sshd -t, keep: true}

checks:
  # It also judges revisions that change only other modules, such as one that removes a user.
  ssh-admin-can-log-in:
    run: "if test -e {{ ssh_had_admin }}; then {{ ssh_way_in }} need-admin; else {{ ssh_way_in }} try; fi"
    within: 0s
    timeout: 60s
  sshd-answers:
    run: ["{{ ssh_way_in }}", listening]
    within: 10s
    after: [service:ssh]
