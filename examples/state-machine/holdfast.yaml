# A migration that steps through one key, and stops for approval half way. It needs no root.
#
#   holdfast apply examples/state-machine      # backs up, and stops at step 2
#   holdfast kv set migration/step 3           # approves
#   holdfast apply examples/state-machine      # migrates, and ends at step 4; a running agent does this by itself
#
# Every resource that holds the key has skip_less_than, so none of them takes it back to an earlier step.
vars:
  dir: "{{ facts.home }}/holdfast-examples/state-machine"

files:
  "{{ dir }}/step":
    content: "{{ kv('migration/step') }}\n"

commands:
  back-up:
    run: echo backed up >> log && touch backup
    cwd: "{{ dir }}"
    creates: "{{ dir }}/backup"
    after: [kv:started, "file:{{ dir }}/step"]
  migrate:
    when: kv("migration/step") | int >= 3
    run: echo migrated >> log && touch database
    cwd: "{{ dir }}"
    creates: "{{ dir }}/database"
    after: [kv:backed-up]

kv:
  started: {key: migration/step, value: 1, skip_less_than: true}
  backed-up: {key: migration/step, value: 2, skip_less_than: true, after: [command:back-up]}
  migrated:
    when: kv("migration/step") | int >= 3
    key: migration/step
    value: 4
    skip_less_than: true
    after: [command:migrate]
