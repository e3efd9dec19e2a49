provisioner: external
vars: {greeting: Hello}

directories:
  "{{ dir }}":

files:
  "{{ dir }}/greeting":
    template: greeting.j2
