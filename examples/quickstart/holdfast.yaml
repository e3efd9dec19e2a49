# Holds three things in ~/holdfast-demo. Edit, chmod or delete them, and watch the status page.
vars:
  demo: "{{ facts.home }}/holdfast-demo/files"
  port: 8080

directories:
  "{{ demo }}":
    mode: 0750

files:
  "{{ demo }}/motd":
    content: "{{ node }} is held by Holdfast. Try to change this file.\n"
  "{{ demo }}/app.conf":
    template: app.conf.j2
    mode: 0640

links:
  "{{ demo }}/current.conf":
    target: app.conf

checks:
  # Set the port above to 80, and this takes the change back.
  unprivileged-port:
    run: "test {{ port }} -ge 1024"
    within: 0s
