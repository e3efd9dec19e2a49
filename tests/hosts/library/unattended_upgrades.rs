mod long {
    use crate::harness::Host;
    use crate::library::{OFFERED, refused, site, start};

    const PACKAGES: [&str; 4] = ["plain", "lib++1.0", "lib++1x0", "pinned"];

    /// Publishes a version of each package in a source that says that it is `origin`.
    fn publish(host: &Host, version: &str, origin: &str) {
        PACKAGES.iter().for_each(|name| host.publish(name, version, "", &[]));
        host.sh(&format!(
            r#"cd /srv/debian; . /etc/os-release
               printf '%s\n' {origin} "Date: $(date -Ru)" SHA256: \
                 " $(sha256sum <Packages | cut -c-64) $(stat -c %s Packages) Packages" >Release
               rm -f /var/lib/apt/lists/_srv*"#
        ));
    }

    /// Runs what the timers run, and gives the packages' versions.
    fn nightly(host: &Host) -> String {
        host.sh("/usr/lib/apt/apt.systemd.daily update; /usr/lib/apt/apt.systemd.daily install");
        PACKAGES.map(|name| host.sh(&format!("dpkg-query -Wf '${{Version}}' {name}"))).join(" ")
    }

    #[test]
    fn it_upgrades_from_the_allowed_origins_and_leaves_what_is_excluded_or_pinned() {
        let host = start(Host::with_extras(OFFERED), "unattended-upgrades");
        publish(&host, "1", "'Origin: Vendor'");
        host.sh(&format!("apt-get update; apt-get install -y {}", PACKAGES.join(" ")));
        let declared = |vars| site("unattended-upgrades", vars) + "packages:\n  pinned: {version: 1}\n";
        host.converge(&declared("exclude: [lib++1.0], at: '3:15', jitter_minutes: 0"));
        host.sh(
            "systemctl is-enabled apt-daily.timer; systemctl list-timers apt-daily-upgrade.timer | grep ' 03:15:00 '",
        );

        publish(&host, "2", "'Origin: Vendor'");
        assert_eq!(nightly(&host), "1 1 1 1");
        publish(&host, "3", "'Origin: Debian' 'Label: Debian-Security' \"Codename: $VERSION_CODENAME-security\"");
        assert_eq!(nightly(&host), "3 1 3 1");
        publish(&host, "4", "'Origin: Vendor'");
        host.converge(&declared("origins: [origin=Vendor], exclude: ['pl*'], reboot_at: '04:00'"));
        assert_eq!(nightly(&host), "3 4 4 1");

        let settings = || host.sh("apt-config dump; systemctl cat apt-daily-upgrade.timer");
        let before = settings();
        assert!(before.contains("Automatic-Reboot \"true\"") && before.contains("Reboot-Time \"04:00\""), "{before}");
        host.rolls_back(&declared("security_only: false, at: '05:00'"));
        let off = "files:\n  /etc/apt/apt.conf.d/99off: {content: 'APT::Periodic::Enable \"0\";'}\n";
        host.fails(&(declared("") + off)).says("changes APT::Periodic");
        refused(&host, &declared("origins: ['origin=a\"; DPkg::Pre-Invoke:: \"id']"), "takes text that matches");
        assert_eq!(settings(), before);

        host.drop_all();
        assert!(!host.holds("command -v unattended-upgrade || grep -r holdfast /etc/apt /etc/systemd/system/apt*"));
    }
}
