use serde_json::json;

use super::cluster::{Cluster, base64};
use super::*;

fn at(urls: Vec<String>) -> EtcdConfig {
    EtcdConfig { urls, ..EtcdConfig::default() }
}

fn is_connected(world: &dyn World) -> bool {
    world.link().unwrap().connected
}

#[track_caller]
fn connected(store: Arc<Store>, config: &EtcdConfig) -> Arc<dyn World> {
    let world = open(store, Some(config)).unwrap();
    wait_until("a connection", || is_connected(&*world));
    world
}

fn put(cluster: &Cluster, key: &str, value: &str) -> serde_json::Value {
    cluster.call("kv/put", json!({"key": base64(key), "value": base64(value)}))
}

#[test]
fn the_etcd_world_passes_the_suite() {
    let cluster = Cluster::of(1);
    for (number, test) in suite::SUITE.iter().enumerate() {
        // Each prefix starts with the next, and still they do not see each other's keys.
        let prefix = Some("/t".repeat(suite::SUITE.len() - number));
        test(&*connected(store(), &EtcdConfig { prefix, ..at(cluster.urls()) }));
    }
}

#[test]
fn the_choice_is_remembered_and_the_local_world_is_still_there_afterwards() {
    let (cluster, store, key) = (Cluster::of(1), store(), Key::global("k"));
    set(&*open(store.clone(), None).unwrap(), &key, "local");
    set(&*connected(store.clone(), &at(cluster.urls())), &key, "shared");

    put(&cluster, "/holdfast/global/k", "newer");
    put(&cluster, "/holdfast/not-a-key", "");
    for page in 0..9 {
        let put = |number| json!({"request_put": {"key": base64(&format!("/holdfast/mapped/many/{page}-{number}"))}});
        cluster.call("kv/txn", json!({"success": (0..120).map(put).collect::<Vec<_>>()}));
    }
    let world = open(store.clone(), None).unwrap();
    assert_eq!(value(&*world, &key).unwrap(), "newer");
    assert_eq!(world.mapped("many").unwrap().len(), 1080);
    drop(world);

    drop(open(store.clone(), Some(&at(vec!["none".into()]))).unwrap());
    let world = open(store, None).unwrap();
    assert_eq!((value(&*world, &key).unwrap().as_str(), world.link()), ("local", None));
}

#[test]
fn with_etcd_down_reads_give_what_was_last_known_and_its_return_is_announced() {
    let (mut cluster, known, key) = (Cluster::of(1), store(), Key::global("k"));
    set(&*connected(known.clone(), &at(cluster.urls())), &key, "known");
    cluster.kill_all();

    let (world, newcomer) = (open(known, None).unwrap(), open(store(), Some(&at(cluster.urls()))).unwrap());
    let mut updates = newcomer.subscribe();
    assert_eq!(value(&*world, &key).unwrap(), "known");
    assert!(world.link().unwrap().reason.unwrap().contains(&cluster.url(0)));
    assert!(matches!(write(&*world, &key, Some("new"), Expect::Any), Err(WorldError::Unavailable(_))));
    assert!(matches!(newcomer.get(&key), Err(WorldError::Unavailable(_))), "it cannot know that the key is absent");

    cluster.start_all();
    assert_eq!(next(&mut updates), Update::Missed);
    assert_eq!(value(&*newcomer, &key).unwrap(), "known");

    cluster.wipe();
    put(&cluster, "/holdfast/global/k", "same version");
    wait_until("the new cluster's value", || value(&*world, &key).as_deref() == Some("same version"));
}

#[test]
fn changes_made_and_compacted_during_a_silent_partition_arrive_afterwards() {
    let cluster = Cluster::of(1);
    let (proxy, changed, deleted) = (cluster.proxy(0), Key::global("changed"), Key::global("deleted"));
    let world = connected(store(), &at(vec![proxy.url()]));
    set(&*world, &changed, "old");
    set(&*world, &deleted, "old");
    let mut updates = world.subscribe();

    proxy.partition();
    cluster.call("kv/deleterange", json!({"key": base64("/holdfast/global/deleted")}));
    let revision = put(&cluster, "/holdfast/global/changed", "new")["header"]["revision"].clone();
    cluster.call("kv/compaction", json!({"revision": revision}));
    wait_until("the partition to be noticed", || !is_connected(&*world));
    assert_eq!(value(&*world, &changed).unwrap(), "old");

    proxy.heal();
    while next(&mut updates) != Update::Missed {}
    assert_eq!((value(&*world, &changed).unwrap().as_str(), value(&*world, &deleted)), ("new", None));
    let version = set(&*world, &deleted, "back");
    assert_eq!(next(&mut updates), Update::Key { key: deleted, value: Some("back".into()), version });
}

#[test]
fn a_watch_that_dies_alone_is_resumed_or_after_a_compaction_replaced() {
    let cluster = Cluster::of(1);
    let watcher = |prefix: &str| {
        let proxy = cluster.proxy(0);
        let world = connected(store(), &EtcdConfig { prefix: Some(prefix.into()), ..at(vec![proxy.url()]) });
        set(&*world, &Key::global("k"), "seen");
        let updates = world.subscribe();
        proxy.cut_watches();
        let revision = put(&cluster, &format!("{prefix}/global/k"), "unseen")["header"]["revision"].clone();
        (updates, world, proxy, revision)
    };
    let mut compacted = watcher("/compacted");
    let mut resumed = watcher("/resumed");
    cluster.call("kv/compaction", json!({"revision": resumed.3}));

    assert!(matches!(next(&mut resumed.0), Update::Key { value: Some(value), .. } if &*value == "unseen"));
    while next(&mut compacted.0) != Update::Missed {}
    assert_eq!(value(&*compacted.1, &Key::global("k")).unwrap(), "unseen");
}

#[test]
fn certificates_and_credentials_are_used_and_their_faults_are_named() {
    let (cluster, key) = (Cluster::with_tls(), Key::global("k"));
    let (ca, cert, private) = (cluster.file("ca.pem"), cluster.file("client.pem"), cluster.file("client.key"));
    let certified = EtcdConfig { ca: Some(ca), cert: Some(cert), key: Some(private), ..at(cluster.urls()) };
    let logged_in = |name: &str, text: &str| {
        std::fs::write(cluster.file(name), text).unwrap();
        EtcdConfig { credentials: Some(cluster.file(name)), ..certified.clone() }
    };
    set(&*connected(store(), &certified), &key, "over TLS");

    let range = json!({"key": base64("/holdfast/"), "range_end": base64("/holdfast0"), "permType": "READ"});
    for name in ["root", "reader"] {
        cluster.call("auth/user/add", json!({"name": name, "password": "se:cret"}));
        cluster.call("auth/role/add", json!({"name": name}));
        cluster.call("auth/user/grant", json!({"user": name, "role": name}));
    }
    cluster.call("auth/role/grant", json!({"name": "reader", "perm": range}));
    cluster.call("auth/enable", json!({}));

    let reader = connected(store(), &logged_in("reader", "reader:se:cret"));
    set(&*connected(store(), &logged_in("root", "\u{feff}root:se:cret\r\n\r\n")), &key, "logged in");
    wait_until("the reader's watch", || value(&*reader, &key).unwrap() == "logged in");
    let refusal = write(&*reader, &key, None, Expect::Any).unwrap_err();
    assert!(matches!(&refusal, WorldError::Invalid(why) if why.contains("permission denied")), "{refusal}");

    for (config, cause) in [
        (logged_in("wrong", "root:hunter2"), "authentication failed"),
        (logged_in("bare", "hunter2"), "user:password"),
        (certified.clone(), "user name is empty"),
        (EtcdConfig { ca: Some(cluster.file("other-ca.pem")), ..certified.clone() }, "invalid peer certificate"),
        (EtcdConfig { ca: Some(cluster.file("missing.pem")), ..certified.clone() }, "missing.pem"),
        (EtcdConfig { key: None, ..certified.clone() }, "--etcd-key"),
        (EtcdConfig { cert: None, key: None, ..logged_in("root", "root:se:cret") }, &cluster.url(0)),
    ] {
        let world = open(store(), Some(&config)).unwrap();
        let reason = || world.link().unwrap().reason.unwrap();
        wait_until("a refusal", || reason().starts_with("cannot use etcd"));
        assert!(reason().contains(cause) && !reason().contains("hunter2"), "{}", reason());
    }
}

#[test]
fn credentials_work_before_authentication_is_turned_on_while_it_is_on_and_after() {
    let cluster = Cluster::of(1);
    let key = Key::global("k");
    std::fs::write(cluster.file("login"), "root:secret").unwrap();
    let world = connected(store(), &EtcdConfig { credentials: Some(cluster.file("login")), ..at(cluster.urls()) });
    set(&*world, &key, "before");

    cluster.call("auth/user/add", json!({"name": "root", "password": "secret"}));
    cluster.call("auth/role/add", json!({"name": "root"}));
    cluster.call("auth/user/grant", json!({"user": "root", "role": "root"}));
    cluster.call("auth/enable", json!({}));
    set(&*world, &key, "while on");

    let token = cluster.call("auth/authenticate", json!({"name": "root", "password": "secret"}))["token"].clone();
    let authorization = format!("Authorization: {}", token.as_str().unwrap());
    let disable = format!("curl -sf --noproxy '*' -d '{{}}' -H '{authorization}' {}/v3/auth/disable", cluster.url(0));
    crate::host::testing::sh("/".as_ref(), &disable);
    set(&*world, &key, "after");
    assert_eq!(value(&*world, &key).unwrap(), "after");
}

#[test]
fn a_gateway_that_is_off_under_a_config_file_is_named_with_the_setting_that_turns_it_on() {
    let mut cluster = Cluster::of(1);
    cluster.restart_with_config_file("");
    let world = open(store(), Some(&at(cluster.urls()))).unwrap();
    wait_until("the cause", || world.link().unwrap().reason.unwrap().contains("`enable-grpc-gateway: true`"));
    cluster.restart_with_config_file("enable-grpc-gateway: true\n");
    wait_until("a connection", || is_connected(&*world));
}

#[test]
fn a_write_waits_for_a_busy_member_and_is_unavailable_not_invalid_if_it_stays_busy() {
    let cluster = Cluster::of(1);
    let proxy = cluster.proxy(0);
    let key = Key::global("k");
    let world = connected(store(), &at(vec![proxy.url()]));
    proxy.be_busy_for(2);
    set(&*world, &key, "taken at the third try");

    let mut updates = world.subscribe();
    proxy.be_busy_for(u32::MAX);
    let refusal = write(&*world, &key, Some("not taken"), Expect::Any).unwrap_err();
    assert!(matches!(&refusal, WorldError::Unavailable(_)), "{refusal:?}");
    // This is what makes a waiting resource try again.
    while next(&mut updates) != Update::Missed {}
    assert_eq!(value(&*world, &key).unwrap(), "taken at the third try");
}
