# A config file that follows a key. It needs no root.
#
#   holdfast run examples/follow-a-key &
#   holdfast status                  # the file waits for app/port
#   holdfast kv set app/port 8080    # ~/holdfast-examples/follow-a-key/app.conf appears
#   holdfast kv set app/port eighty  # fails validation: the file keeps 8080, and status says why
vars:
  dir: "{{ facts.home }}/holdfast-examples/follow-a-key"

files:
  "{{ dir }}/app.conf":
    template: app.conf.j2
    validate: grep -Eq '^port = [0-9]+$' %s
