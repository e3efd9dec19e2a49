# nginx, serving one page.
vars:
  port: 80
  root: /srv/www

packages:
  nginx:

files:
  "{{ root }}/index.html":
    template: index.html.j2
  /etc/nginx/nginx.conf:
    template: nginx.conf.j2
    validate: /usr/sbin/nginx -t -c %s
    after: [package:nginx]
    notify: [service:nginx]

firewall:
  public:
    policy: drop
    allow: ["{{ port }}/tcp"]

services:
  nginx: {state: running, enabled: true}

checks:
  front-page: {http: "http://127.0.0.1:{{ port }}/", within: 5s}
