# The host's name, time zone, locale and kernel modules
#
# A param that is not given leaves that part of the host as it is.
params:
  hostname:
    type: string
    default: null
    match: '[A-Za-z0-9][A-Za-z0-9-]{0,62}(\.[A-Za-z0-9][A-Za-z0-9-]{0,62})*'
    doc: such as web1, or web1.example.org, whose first part is then the host name
  timezone:
    type: string
    default: null
    match: '[A-Za-z0-9_+-]+(/[A-Za-z0-9_+-]+)*'
    doc: such as Europe/Berlin
  locale:
    type: string
    default: null
    match: '(C|[a-z]{2,3}(_[A-Z]{2})?)\.UTF-8(@[a-z]+)?'
    doc: such as de_DE.UTF-8
  kernel_modules:
    type: list
    default: []
    each: {type: string, match: '[A-Za-z0-9_][A-Za-z0-9_-]*'}
    doc: loaded now and at boot

vars:
  system_short_name: "{{ (hostname or '').split('.')[0] }}"
  system_builds_locale: "{{ locale not in [none, 'C.UTF-8'] }}"

# Other programs come to rely on these without depending on them, so they stay.
packages:
  tzdata: {when: timezone is not none, keep: true}
  locales: {when: system_builds_locale, keep: true}
  kmod: {when: kernel_modules | length > 0, keep: true}

files:
  /etc/hostname:
    when: hostname is not none
    content: "{{ system_short_name }}\n"
    # Undoing goes in reverse, so the command's `undo` finds the old name here again.
    after: [command:set-hostname]
  /etc/timezone:
    # Debian 13 no longer has this file.
    when: [timezone is not none, 'facts.os_codename in ["bullseye", "bookworm", "jammy", "noble"]']
    content: "{{ timezone }}\n"
    after: [link:/etc/localtime]
  /etc/modules-load.d/holdfast.conf:
    when: kernel_modules | length > 0
    content: "{{ kernel_modules | join('\n') }}\n"

links:
  /etc/localtime:
    when: timezone is not none
    target: "/usr/share/zoneinfo/{{ timezone }}"
    after: [check:timezone-exists]

lines:
  hostname-in-hosts:
    when: hostname is not none
    path: /etc/hosts
    line: "127.0.1.1\t{{ [hostname, system_short_name] | unique | join(' ') }}"
    match: '^127\.0\.1\.1\s'
  # An upgrade of the package deletes every locale that this file does not name.
  locale-to-build:
    when: system_builds_locale
    path: /etc/locale.gen
    line: "{{ locale }} UTF-8"
    after: [command:build-locale]

edits:
  default-locale:
    when: locale is not none
    path: /etc/default/locale
    format: env
    set: {LANG: "{{ locale }}"}
    after: [command:build-locale]

commands:
  set-hostname:
    when: hostname is not none
    env: {NAME: "{{ system_short_name }}"}
    run: hostname "$NAME"
    unless: test "$(hostname)" = "$NAME"
    undo: hostname --file /etc/hostname
  # It has no `undo`: a database that was made with a locale does not open without it.
  build-locale:
    when: system_builds_locale
    env: {LOCALE: "{{ locale }}"}
    run: [localedef, -f, UTF-8, -i, "{{ locale | replace('.UTF-8', '') }}", "{{ locale }}"]
    unless: test "$(LC_ALL=$LOCALE locale charmap 2>&1)" = UTF-8
    after: [package:locales]
  # Nor has this: unloading a driver could take the network or a disk away.
  "modprobe {{ item }}":
    for_each: "{{ kernel_modules | unique | list }}"
    env: {MODULE: "{{ item | replace('-', '_') }}"}
    run: modprobe "$MODULE"
    unless: test -d "/sys/module/$MODULE" || modprobe --dry-run --first-time "$MODULE" 2>&1 | grep -q 'already in kernel'
    after: [package:kmod]

checks:
  timezone-exists:
    when: timezone is not none
    run: [grep, -q, ^TZif, "/usr/share/zoneinfo/{{ timezone }}"]
    within: 0s
    after: [package:tzdata]
  hostname-resolves:
    when: hostname is not none
    run: [getent, -s, files, hosts, "{{ hostname }}"]
  # `locale` only complains of a locale that is missing, and still exits with 0.
  locale-loads:
    run: "! LC_ALL={{ (locale or 'C.UTF-8') | quote }} locale 2>&1 >/dev/null | grep ."
