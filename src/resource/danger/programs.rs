//! Tells sshd and the common databases by the names of their packages, units and images. Pure.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::Danger;

const DATABASES: &str = "cassandra|clickhouse|cockroach|cockroachdb|couchdb|elasticsearch|etcd|firebird|influxdb|mariadb|\
    mariadbd|mongo|mongod|mongodb|mysql|mysqld|opensearch|percona|percona-server|pgvector|postgis|postgres|postgresql|redis|\
    timescaledb|valkey";

pub fn danger(name: &str) -> Option<Danger> {
    static DATABASE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = format!("^(default-)?({DATABASES})(-org|-community|-server|-core|-?[0-9][0-9.]*)*$");
        Regex::new(&pattern).expect("a fixed pattern")
    });
    let program = [".service", ".socket"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
    // Less an image's digest or a unit's instance, an image's registry, and its tag or a package's architecture.
    let program = program.split('@').next()?.rsplit('/').next()?.split(':').next()?;
    if ["ssh", "sshd", "openssh-server", "dropbear"].contains(&program) {
        return Some(Danger::Sshd);
    }
    DATABASE.is_match(program).then_some(Danger::Database)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_known_by_any_of_its_names_and_its_clients_are_not() {
        for name in ["ssh.service", "ssh.socket", "sshd.service", "openssh-server:amd64"] {
            assert_eq!(danger(name), Some(Danger::Sshd), "{name}");
        }
        let servers = "postgresql postgresql-15 postgresql@15-main.service mariadb-server mysql-server-core-8.0 \
            default-mysql-server mongodb-org-server firebird3.0-server redis-server.service \
            docker.io/library/postgres:16 127.0.0.1:5000/mariadb@sha256:00";
        servers.split(' ').for_each(|name| assert_eq!(danger(name), Some(Danger::Database), "{name}"));
        let others = "openssh-client sshfs postgresql-client-15 postgresql-common mysql-common redis-tools \
            python3-redis postgres/app:1 prometheus-postgres-exporter.service";
        others.split(' ').for_each(|name| assert_eq!(danger(name), None, "{name}"));
    }
}
