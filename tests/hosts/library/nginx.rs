use super::{refused, site, start};
use crate::harness::{Host, SITE};

fn sites(sites: &str) -> String {
    site("nginx", &format!("sites: {{{sites}}}"))
}

#[test]
fn a_site_is_served_and_its_text_stays_text() {
    let host = start(Host::new(), "nginx");
    assert_eq!(host.sh("ss -Hltn | awk '{print $4}'"), "127.0.0.1:8079");
    let (root, note) = (r#"/srv/a "b"; #{c\n"#, r#"$host"; return 403; # \" \n {"#);
    host.write(&format!("{root}/index.html"), "hello");
    host.write(&format!("{root}/.env"), "private");
    host.sh("chmod -R a+rX /srv");
    host.converge(&sites(&format!("a: {{root: '{root}', headers: {{X-Note: !raw '{note}'}}}}")));
    let page = host.sh("curl -sfi http://127.0.0.1/");
    assert!(page.contains(&format!("X-Note: {note}\r")) && page.contains("Server: nginx\r"), "{page}");
    assert!(page.ends_with("hello") && !host.holds("curl -sf http://127.0.0.1/.env"), "{page}");
    refused(&host, &sites("a: {names: ['x; return 403']}"), "`sites.a.names[0]` takes text that matches");
    refused(&host, &sites("a: {certificate: /a.pem}, b: {names: [b], port: 443}"), "another has TLS on port 443");

    assert_eq!(host.sh("stat -c %a /etc/nginx/nginx.conf"), "644");
    host.sh(&format!(
        "cd {SITE}; mkdir secrets; holdfast secret key >secrets/recipients; printf s3cr3t | holdfast secret set token"
    ));
    host.converge(&sites("a: {headers: {X-Token: \"{{ secret('token') }}\"}}"));
    host.wait_until("curl -si http://127.0.0.1/ | grep 'X-Token: s3cr3t'");
    assert_eq!(host.sh("stat -c %a /etc/nginx/nginx.conf"), "600");
}

mod long {
    use super::*;
    use crate::library::OFFERED;

    const SITES: &str = "
      back: {port: 8001, config: 'return 200 \"$http_host $http_x_forwarded_proto $http_x_forwarded_for\";'},
      rest: {},
      shop: {names: [shop.test], root: /srv/www, proxy: ['127.0.0.1:8002', '127.0.0.1:8001'],
             certificate: /srv/cert.pem, key: /srv/key.pem}";

    #[test]
    fn it_proxies_with_tls_and_a_configuration_that_nginx_cannot_run_is_rolled_back() {
        let host = start(Host::with_extras(OFFERED), "nginx");
        host.sh("apt-get install -qy openssl busybox; mkdir -m755 /srv/www; echo file >/srv/www/file; chmod 644 /srv/www/file
                 openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=shop.test -keyout /srv/key.pem -out /srv/cert.pem
                 systemd-run busybox httpd -f -p 8500");
        let run = host.invocation("nginx");
        host.converge(&sites(SITES));
        let answers = || {
            host.sh("get() { curl -sL --cacert /srv/cert.pem --connect-to ::127.0.0.1: -H 'X-Forwarded-For: forged' \"$@\"; }
                     get http://shop.test/file; get https://shop.test/app; get -o /dev/null -w ' %{http_code}' http://other.test/")
        };
        let (wanted, config) = ("file\nshop.test https 127.0.0.1 404", host.sh("nginx -T"));
        assert_eq!(answers(), wanted);

        host.fails(&sites(&format!("{SITES}, twin: {{names: [shop.test]}}"))).says("conflicting server name");
        host.fails(&sites(&format!("{SITES}, bad: {{port: 81, config: 'nonsense;'}}"))).says("unknown directive");
        host.fails(&sites(&format!("{SITES}, taken: {{port: 8500}}"))).says("nginx-runs-these-sites");
        refused(&host, &sites("a: {key: /srv/key.pem}"), "has a `key` and no `certificate`");
        refused(&host, &sites("a: {proxi: []}"), "did you mean `proxy`?");
        host.rolls_back(&sites(""));
        host.wait_until("curl -sf http://127.0.0.1:8001/");
        assert_eq!((answers(), host.sh("nginx -T"), host.invocation("nginx")), (wanted.into(), config, run));

        host.drop_all();
        assert!(!host.holds("pgrep nginx || command -v nginx || grep -ri holdfast /etc/nginx"));
    }
}
