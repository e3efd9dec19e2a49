# Prometheus's node exporter, which serves the host's metrics
params:
  address:
    type: string
    default: 127.0.0.1
    match: '[0-9]{1,3}(\.[0-9]{1,3}){3}|[0-9A-Fa-f:]*:[0-9A-Fa-f:.]*'
    doc: where it listens; it asks for no password, so open it with 0.0.0.0 only behind a firewall
  port: {type: int, default: 9100, min: 1024, max: 65535}
  collectors:
    type: map
    default: {}
    match: '[a-z][a-z0-9_.-]*'
    each: bool
    doc: "collectors to turn on or off, as in {processes: true, nfs: false}"

vars:
  node_exporter_host: "{{ '[' ~ address ~ ']' if ':' in address else address }}"

packages:
  # What it recommends is a set of jobs that probe disks and IPMI.
  prometheus-node-exporter: {recommends: false}

edits:
  node-exporter-arguments:
    path: /etc/default/prometheus-node-exporter
    format: env
    set:
      ARGS: >-
        --web.listen-address={{ node_exporter_host }}:{{ port }}
        {%- for name, is_on in collectors.items() %} --{{ '' if is_on else 'no-' }}collector.{{ name }}{% endfor %}
    after: [package:prometheus-node-exporter]
    notify: [service:prometheus-node-exporter]

services:
  prometheus-node-exporter: {state: running, enabled: true}

checks:
  node-exporter-answers:
    http: "http://{{ {'0.0.0.0': '127.0.0.1', '::': '[::1]'}.get(address, node_exporter_host) }}:{{ port }}/metrics"
    within: 20s
    after: [service:prometheus-node-exporter]
