use crate::harness::Host;

#[test]
fn a_user_can_write_in_the_parents_that_were_made_in_its_home() {
    let host = Host::new();
    host.converge(
        "users: {dev: {}}
files:
  /home/dev/.ssh/config: {content: \"Host *\\n\", owner: dev, group: dev, mode: 0600}
links:
  /home/dev/.local/bin/editor: {target: /bin/true}
lines:
  name: {path: /home/dev/.config/git/ignore, line: '*.swp'}
",
    );
    host.sh("cd /home/dev; runuser -u dev -- touch .ssh/known_hosts .local/a .local/bin/a .config/a .config/git/a");
    assert_eq!(host.sh("stat -c '%U:%G %a' /home/dev/.ssh /home"), "dev:dev 755\nroot:root 755");
}
