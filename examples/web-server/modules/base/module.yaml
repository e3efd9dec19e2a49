# An administrator who logs in by key, and a host that lets nothing else in.
users:
  "{{ admin }}":
    when: admin_keys | length > 0      # with no key, this would lock out an admin who is there already
    shell: /bin/bash
    password_hash: "!"
    ssh_keys: "{{ admin_keys }}"

packages:
  nftables:
  openssh-server:
  sudo: {keep: true}                   # it refuses to be removed while root has no password

files:
  /etc/sudoers.d/admin:
    when: admin_keys | length > 0
    content: "{{ admin }} ALL=(ALL) NOPASSWD: ALL\n"
    mode: 0440
    validate: visudo -cf %s
    after: [package:sudo]
  # sshd takes the first value that it reads, so this file sorts first.
  /etc/ssh/sshd_config.d/00-hardening.conf:
    when: admin_keys | length > 0      # with no key, this would lock everybody out
    content: |
      PermitRootLogin no
      PasswordAuthentication no
      KbdInteractiveAuthentication no
      X11Forwarding no
    notify: [service:ssh]

sysctl:
  net.ipv4.conf.all.accept_redirects: 0
  net.ipv4.conf.all.send_redirects: 0
  net.ipv4.conf.all.rp_filter: 2
  net.ipv4.tcp_syncookies: 1
  net.ipv6.conf.all.accept_redirects: 0

firewall:
  public:
    policy: drop
    allow: [22/tcp]

services:
  ssh:
    state: running
    enabled: true
    on_notify: reload
    validate: mkdir -p /run/sshd && /usr/sbin/sshd -t

checks:
  ssh: {tcp: "127.0.0.1:22", within: 10s}
