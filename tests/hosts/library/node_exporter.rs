mod long {
    use crate::harness::Host;
    use crate::library::{OFFERED, refused, site, start};

    #[test]
    fn it_listens_on_loopback_until_told_otherwise() {
        let host = start(Host::with_extras(OFFERED), "node-exporter");
        let listening = || host.sh("ss -Hltn | awk '{print $4}'");
        assert_eq!(listening(), "127.0.0.1:9100");
        host.sh("curl -sf http://127.0.0.1:9100/metrics | grep '^node_load1 '");

        host.converge(&site("node-exporter", "address: '::1', port: 9200, collectors: {loadavg: no, processes: yes}"));
        let collectors =
            || host.sh("curl -sfg 'http://[::1]:9200/metrics' | grep -Eo 'collector=\"(loadavg|processes)' | sort -u");
        assert_eq!([listening(), collectors()], ["[::1]:9200", "collector=\"processes"]);
        host.fails(&site("node-exporter", "collectors: {nonsense: true}")).says("nonsense");
        assert_eq!([listening(), collectors()], ["[::1]:9200", "collector=\"processes"]);
        refused(&host, &site("node-exporter", "address: '0.0.0.0 --version'"), "takes text that matches");

        host.drop_all();
        assert_eq!(listening(), "");
        assert!(!host.holds("command -v prometheus-node-exporter"));
    }
}
