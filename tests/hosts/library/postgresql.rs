mod long {
    use crate::harness::{Host, SITE};
    use crate::library::{OFFERED, site, start};

    const ROLE: &str = r#"o'B "x"; DROP ROLE postgres; -- $(id) \ :a é"#;
    const DATABASE: &str = r#"host=a 'b' "c"; \q"#;
    /// The ligature and the no-break space are normalised by PostgreSQL.
    const PASSWORD: &str = "s3cr3t '\"$HOME \\ \u{fb01}\u{a0}x";

    fn declared(more: &str) -> String {
        let [role, database] = [ROLE, DATABASE].map(|name| format!("'{}'", name.replace('\'', "''")));
        let roles = format!("roles: {{{role}: {{password_secret: pw, from: [192.0.2.0/24]}}, plain: }}");
        let databases = format!("databases: {{{database}: {{owner: {role}, extensions: [earthdistance]}}}}");
        let settings = r"settings: {log_statement: all, cluster_name: 'it''s \ #1'}";
        site("postgresql", &format!("{roles}, {databases}, {settings}, {more}"))
    }

    fn set_password(host: &Host, password: &str) {
        host.write("/tmp/password", &format!("{password}\r\n"));
        host.sh(&format!("holdfast secret set pw --site {SITE} </tmp/password"));
    }

    /// The result of a query, or the error.
    fn query(host: &Host, address: &str, password: &str, sql: &str) -> String {
        let mut psql = host.command(&["env", &format!("PGUSER={ROLE}"), &format!("PGDATABASE={DATABASE}")]);
        psql.args([
            &format!("PGPASSWORD={password}"),
            "LC_ALL=C.UTF-8",
            "psql",
            "-XqAt",
            "-p5432",
            "-h",
            address,
            "-c",
            sql,
        ]);
        let output = psql.output().unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned()
    }

    #[test]
    fn names_and_passwords_stay_text_and_no_drop_deletes_data() {
        let host = start(Host::with_extras(OFFERED), "postgresql");
        assert_eq!(host.sh("ss -Hltn | awk '{print $4}' | grep -vF '[::1]'"), "127.0.0.1:5432");
        host.sh(&format!("mkdir {SITE}/secrets; holdfast secret key >{SITE}/secrets/recipients"));
        set_password(&host, PASSWORD);
        // Every command line of psql is noted on its way.
        host.write("/root/psql", "#!/bin/sh\necho \"$@\" >>/var/log/psql-arguments\nexec \"$0.real\" \"$@\"\n");
        host.sh("psql=$(echo /usr/lib/postgresql/*/bin/psql); mv $psql $psql.real; install /root/psql $psql
                 install -m666 /dev/null /var/log/psql-arguments
                 ip link add near type veth peer name far; ip addr add 192.0.2.9/24 dev near; ip link set near up");
        host.converge(&declared("listen: ['*']"));
        let local = |password, sql| query(&host, "localhost", password, sql);
        let about =
            "SELECT current_user, current_setting('cluster_name'), current_setting('server_encoding'), earth() > 0";
        assert_eq!(local(PASSWORD, about), format!("{ROLE}|it's \\ #1|UTF8|t"));
        assert_eq!(local(PASSWORD, "CREATE TABLE kept AS SELECT 42"), "");
        assert!(local("wrong", "").contains("password authentication failed"));
        assert_eq!(
            query(&host, "192.0.2.9", PASSWORD, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"),
            "t"
        );
        let logs = host.sh("cat /var/log/postgresql/* /var/log/psql-arguments; journalctl; holdfast history --json");
        assert!(logs.contains("CREATE TABLE kept") && logs.contains("\\password"), "the logs show too little");
        assert!(!logs.contains("s3cr3t") && !logs.contains("SCRAM-SHA-256$"), "{logs}");

        // A password that was changed by hand, or by a revision that failed, comes back.
        assert_eq!(local(PASSWORD, "ALTER ROLE CURRENT_USER PASSWORD 'other'"), "");
        host.converge(&declared("listen: ['*']"));
        set_password(&host, "second");
        host.rolls_back(&declared("port: 5544"));
        assert_eq!(local(PASSWORD, "TABLE kept"), "42");
        host.converge(&declared(""));
        assert!(local(PASSWORD, "").contains("password authentication failed"));

        let run = host.invocation("postgresql@*");
        host.fails(&declared("").replace("log_statement", "log_statment")).says("log_statment");
        host.fails(&declared("").replace("0/24", "0/99")).says("pg_hba.conf");
        host.fails(&declared("").replace("plain", &"é".repeat(40))).says("longer than 63 bytes");
        assert_eq!((local("second", "TABLE kept"), host.invocation("postgresql@*")), ("42".into(), run));
        host.sh("cd /etc/postgresql/*/main/conf.d; echo work_mem = 8192 >z.conf; chmod 644 z.conf");
        host.fails(&declared("").replace("log_statement: all", "work_mem: 1MB")).says("work_mem is not in effect");
        host.fails(&declared("version: 99")).says("the cluster of another version");
        assert_eq!(local("second", "TABLE kept"), "42");

        host.converge(&site("postgresql", ""));
        assert!(local("second", "").contains("is not permitted to log in"));
        host.converge(&declared(""));
        host.drop_all();
        assert!(!host.holds("pgrep -x postgres || ls /usr/lib/postgresql/*/bin/postgres"));
        host.converge(&declared(""));
        host.power_cycle();
        crate::support::wait_until("the data", || local("second", "TABLE kept") == "42");
    }

    #[test]
    fn an_empty_cluster_does_not_take_the_place_of_an_older_one_and_a_secret_setting_is_private() {
        let host = start(Host::with_extras(OFFERED), "postgresql");
        host.drop_all();
        // As after an upgrade of Debian. A test host has one version, so the older cluster is only its files in /etc.
        host.sh("cd /etc/postgresql; sed -i 's/^port = 5432/port = 5433/' */main/postgresql.conf; mkdir -p 13/main
                 echo 'port = 5432' >13/main/postgresql.conf; echo auto >13/main/start.conf");
        host.fails(&site("postgresql", "")).says("13/main is the cluster of another version");
        host.sh("echo manual >/etc/postgresql/13/main/start.conf");
        host.converge(&site("postgresql", ""));
        host.sh("rm -r /etc/postgresql/13");
        let mode = || host.sh("stat -c '%a %U' /etc/postgresql/*/main/conf.d/holdfast.conf");
        assert_eq!(mode(), "644 postgres");

        host.sh(&format!(
            "cd {SITE}; mkdir secrets; holdfast secret key >secrets/recipients; printf s3cr3t | holdfast secret set pw"
        ));
        host.converge(&site("postgresql", "settings: {primary_conninfo: \"password={{ secret('pw') }}\"}"));
        assert_eq!(mode(), "600 postgres");
        assert_eq!(host.sh("runuser -u postgres -- psql -XAtc 'SHOW primary_conninfo'"), "password=s3cr3t");
        host.sh("runuser -u nobody -- pg_isready -h localhost -p 5432");
    }
}
