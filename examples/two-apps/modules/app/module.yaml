params:
  port: {type: int, doc: where it listens}
  greeting: {type: string, default: "Welcome to {{ instance }}", doc: the text of its front page}

modules: [nginx]

vars:
  root: "/srv/apps/{{ instance }}"

users:
  "app-{{ instance }}": {system: true}

directories:
  "{{ root }}": {mode: 0755}
  "{{ root }}/uploads": {owner: "app-{{ instance }}", mode: 0750}

files:
  "{{ root }}/index.html":
    content: "<h1>{{ greeting | escape }}</h1>\n"
    mode: 0644
  "/etc/nginx/conf.d/{{ instance }}.conf":
    template: server.conf.j2
    mode: 0644
    notify: [service:nginx]

timers:
  "tidy-{{ instance }}":
    run: [find, "{{ root }}/uploads", -type, f, -mtime, "+30", -delete]
    at: "30 3 * * *"
    user: "app-{{ instance }}"
    catch_up: true

# Each instance has its own: check:shop/answers and check:blog/answers.
checks:
  answers: {http: "http://127.0.0.1:{{ port }}/", within: 30s}
