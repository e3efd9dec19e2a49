# nginx, with sites that serve files, or pass requests on to apps
#
# It writes nginx.conf, which still includes what others put in conf.d and sites-enabled.

# nginx would read a `$` in these paths as a variable.
x-path: &path {type: string, default: null, match: '/[^$[:cntrl:]]*'}

params:
  sites:
    type: map
    default: {}
    match: '[A-Za-z0-9][A-Za-z0-9_.-]*'
    doc: by a name of your choice
    each:
      type: map
      fields:
        names:
          type: list
          default: []
          each: {type: string, match: '(\*\.)?[A-Za-z0-9_][A-Za-z0-9_.-]*'}
          doc: its host names; a site with none gets the requests to its port that are for no other
        port: {type: int, default: null, min: 1, max: 65535, doc: "80, or 443 with a `certificate`"}
        root: {<<: *path, doc: a directory of files to serve}
        proxy:
          type: list
          default: []
          each: {type: string, match: '([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}|unix:/[^$[:cntrl:]]+'}
          doc: HOST:PORT or unix:PATH of each app that takes requests in turn; with `root`, those that are for no file
        certificate: {<<: *path, doc: "a PEM file on the host, with its chain; it turns TLS on"}
        key: {<<: *path, doc: "the certificate's private key, if that is not in the same file"}
        redirect_http: {type: bool, default: true, doc: "with TLS on port 443, port 80 redirects there"}
        headers:
          type: map
          default: {}
          match: '[A-Za-z0-9-]+'
          each: {type: string, match: '[^[:cntrl:]]+'}
          doc: added to every response
        max_body_mb: {type: int, default: 1, min: 1, doc: the largest upload}
        config: {type: string, default: null, doc: "nginx's own directives for the `server` block, taken as they are"}
  ipv6: {type: bool, default: true, doc: false for a kernel with no IPv6}
  worker_connections: {type: int, default: 1024, min: 16}
  status_port: {type: int, default: 8079, min: 1, max: 65535, doc: "on 127.0.0.1, for /stub_status and the check"}

vars:
  # A reload that nginx cannot carry out, as when a port is taken, is reported as a success. So the check asks the
  # running nginx for this mark of the params.
  nginx_mark: "{{ [sites, ipv6, worker_connections] | to_json | hash('sha256') }}"

packages:
  nginx:

files:
  /etc/nginx/nginx.conf:
    # It has no `mode`, so only root can read it if a param holds a secret.
    template: nginx.conf.j2
    # nginx only warns when two sites claim one name, and then ignores the second.
    validate: said=$(nginx -t -c %s 2>&1) && ! echo "$said" | grep -q 'conflicting server name' || { echo "$said"; exit 1; }
    after: [link:/etc/nginx/sites-enabled/default]
    notify: [service:nginx]

links:
  # Debian's welcome page, which would take port 80.
  /etc/nginx/sites-enabled/default: {state: absent, after: [package:nginx], notify: [service:nginx]}

services:
  nginx: {state: running, enabled: true, on_notify: reload, validate: nginx -t}

checks:
  nginx-runs-these-sites: {http: "http://127.0.0.1:{{ status_port }}/{{ nginx_mark }}", within: 10s, after: [service:nginx]}
