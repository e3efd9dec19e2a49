mod long {
    use crate::harness::Host;
    use crate::library::{OFFERED, refused, site, start};

    /// These services read the files only as they start.
    const PICTURE: &str = "systemctl stop systemd-hostnamed systemd-timedated systemd-localed
        hostname; hostnamectl --static; timedatectl show --value -p Timezone
        localectl | grep -Eo 'LANG=\\S+' | grep -v =C.UTF-8 || echo none";

    #[test]
    fn the_name_zone_and_locale_change_and_come_back() {
        let host = start(Host::with_extras(OFFERED), "system");
        let (first, hosts) = (host.sh(PICTURE), host.sh("cat /etc/hosts 2>/dev/null || true"));
        // A test host cannot load a module, so this is one that its kernel has already.
        let module = host.sh("ls /sys/module | tail -n 1");
        let vars = format!(
            "hostname: web1.example.org, timezone: Asia/Tokyo, locale: de_DE.UTF-8, kernel_modules: [{module}]"
        );
        let good = site("system", &vars);
        host.rolls_back(&good);
        assert_eq!(host.sh(PICTURE), first);

        host.converge(&good);
        let wanted = "web1\nweb1\nAsia/Tokyo\nLANG=de_DE.UTF-8";
        assert_eq!(host.sh(PICTURE), wanted);
        let told = "hostname -f; locale-gen >/dev/null; . /etc/default/locale; LANG=$LANG date -d @0 '+%A %H'";
        assert_eq!(host.sh(told), "web1.example.org\nDonnerstag 09");
        assert_eq!(host.sh("cat /etc/modules-load.d/holdfast.conf"), module);

        host.rolls_back(&site("system", "hostname: other, timezone: UTC, locale: C.UTF-8"));
        host.fails(&good.replace("Asia/Tokyo", "Asia/Tokio")).says("timezone-exists");
        host.fails(&good.replace("de_DE", "xx_XX")).says("xx_XX");
        host.fails(&good.replace("kernel_modules: [", "kernel_modules: [no-such-module, ")).says("no_such_module");
        refused(&host, &site("system", "timezone: ../../../etc/shadow"), "takes text that matches");
        assert_eq!([host.sh(PICTURE), host.sh(told)], [wanted, "web1.example.org\nDonnerstag 09"]);

        host.drop_all();
        assert_eq!([host.sh(PICTURE), host.sh("cat /etc/hosts 2>/dev/null || true")], [first, hosts]);
        assert!(!host.holds("test -e /etc/modules-load.d/holdfast.conf"));
    }
}
