//! The shipped example with two instances of one app.

use crate::harness::{Host, SITE};

const FILES: [(&str, &str); 4] = [
    ("holdfast.yaml", include_str!("../../examples/two-apps/holdfast.yaml")),
    ("modules/nginx/module.yaml", include_str!("../../examples/two-apps/modules/nginx/module.yaml")),
    ("modules/app/module.yaml", include_str!("../../examples/two-apps/modules/app/module.yaml")),
    ("modules/app/server.conf.j2", include_str!("../../examples/two-apps/modules/app/server.conf.j2")),
];

#[test]
fn two_instances_serve_change_and_go_each_by_itself() {
    let host = Host::new();
    FILES.iter().for_each(|(path, text)| host.write(&format!("{SITE}/{path}"), text));
    let site = FILES[0].1;
    host.converge(site);
    let page = |port: u16| host.sh(&format!("curl -sf http://127.0.0.1:{port}/"));
    assert_eq!([page(8001), page(8002)], ["<h1>Welcome to shop</h1>", "<h1>Latest posts</h1>"]);
    host.sh("touch -d '40 days ago' /srv/apps/shop/uploads/old; systemctl start holdfast-job-tidy-shop");
    assert_eq!(host.sh("ls /srv/apps/shop/uploads"), "");

    let nginx = host.invocation("nginx");
    host.converge(&site.replace("8002", "8003"));
    assert_eq!(page(8003), "<h1>Latest posts</h1>");

    host.converge(&site.lines().filter(|line| !line.contains("blog")).collect::<Vec<_>>().join("\n"));
    assert_eq!(host.sh("find /etc /srv/apps -name '*blog*'; getent passwd app-blog || true"), "");
    assert_eq!(host.invocation("nginx"), nginx);
    assert_eq!(page(8001), "<h1>Welcome to shop</h1>");
}
