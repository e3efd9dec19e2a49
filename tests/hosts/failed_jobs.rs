use crate::harness::{Host, SITE};

#[test]
fn a_job_whose_last_run_failed_shows_in_status_and_does_not_hold_up_its_fix() {
    let host = Host::new();
    host.sh(&format!(
        "mkdir -p {SITE}/secrets; cd {SITE}; holdfast secret key >secrets/recipients; printf s3cr3t | holdfast secret set token"
    ));
    let site = r#"timers:
  backup: {at: "2099-01-01", run: "echo the disk is full; exit 4"}
  upload: {at: "2099-01-01", run: "echo $TOKEN; exit 5", env: {TOKEN: "{{ secret('token') }}"}}
"#;
    host.converge(site);
    host.holdfast(&["status", "--check"]).exits(0);
    assert!(!host.holds("systemctl start holdfast-job-backup holdfast-job-upload"));
    let status = host.holdfast(&["status", "--check"]).exits(1);
    assert!(!status.out.contains("s3cr3t"), "{}", status.out);
    status.says("the last run of timer:backup failed").says("status 4").says("the disk is full").says("timer:upload");

    host.start_agent();
    let public = host.sh("curl -s http://127.0.0.1:7470/v1/status");
    assert!(public.contains("timer:backup") && !public.contains("the disk is full"), "{public}");
    let page = |path: &str| host.sh(&format!("curl -s 'http://127.0.0.1:7470{path}'"));
    assert!(page("/").contains("/resource?id=timer%3Abackup"));
    let list = page("/resources");
    assert!(list.matches("last run failed").count() == 2 && list.contains("holdfast-job-backup.timer"), "{list}");
    let own = page("/resource?id=timer:backup");
    assert!(own.contains("the last run of timer:backup failed") && !own.contains("timer:upload"), "{own}");
    let json = |path: &str| serde_json::from_str::<serde_json::Value>(&page(path)).unwrap();
    assert_eq!(json("/v1/resources/timer:backup")["failed_job"]["job"], "timer:backup");
    let (listed, counts) = (json("/v1/resources"), json("/v1/status")["counts"].take());
    assert_eq!((&listed["total"], &listed["counts"], &listed["modules"]["main"]), (&2.into(), &counts, &7.into()));
    assert_eq!(json("/v1/history?id=timer:backup")["events"].as_array().unwrap().len(), 3);
    let why = host.holdfast(&["why", "timer:backup"]).says("the last run of timer:backup failed").out;
    assert!(why.lines().any(|line| line.contains("backup.timer") && line.ends_with("enabled and started")), "{why}");

    host.converge("timers:\n  backup: {at: '2099-01-01', run: 'true'}\n");
    host.holdfast(&["status", "--check"]).exits(1);
    host.sh("systemctl start holdfast-job-backup");
    host.holdfast(&["status", "--check"]).exits(0);
}
