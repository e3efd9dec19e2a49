# The settings of the Holdfast agent, and of the `holdfast` command on this machine. All are optional.
# After a change: systemctl reload holdfast
#
# Each is also a flag (--state-dir) and a variable (HOLDFAST_STATE_DIR), and those win over this file.
# A relative path starts at this file's directory.

# The site to follow: a file, a directory or a git URL, as URL[#BRANCH[:DIRECTORY]].
# With none, the agent follows the site that was last given to `holdfast apply`.
#site: git@git.example.com:ops/site.git

# This node's name. With none, the host name at first start, which is then remembered.
#node: edge-1
#state_dir: /var/lib/holdfast

# How often to look for a new site, and how often to look at every resource afresh.
#poll: 60s
#resync: 30m

# How long a command or a check may run while a newer revision waits.
#cancel_after: 5m

# How long a new version of Holdfast has to prove itself before the upgrade is taken back.
#upgrade_within: 5m

# The status page and the API; "none" turns them off. Use TLS on an address that other machines reach.
#listen: 127.0.0.1:7470
#tls_cert: /etc/holdfast/cert.pem
#tls_key: /etc/holdfast/key.pem
#allowed_hosts: [edge-1.example.com]

# Told of failures, rollbacks and recoveries.
#webhook: https://alerts.example.com/holdfast

# How much history is kept. Originals and the revision in force are always kept.
#retention_age: 90d
#retention_size: 256MiB

# Reaching git. Credentials are read from files.
#git_ssh_key: /etc/holdfast/deploy_key
#git_known_hosts: /etc/holdfast/known_hosts
#git_token_file: /etc/holdfast/token
#git_ca: /etc/holdfast/git-ca.pem

# A fleet: report to a remote's branch state/NODE, and take only commits signed by these SSH keys.
#push: git@git.example.com:ops/site.git
#allowed_signers: /etc/holdfast/allowed_signers

# A world that nodes share. The credentials file holds user:password.
#etcd: [https://10.0.0.1:2379, https://10.0.0.2:2379, https://10.0.0.3:2379]
#etcd_ca: /etc/holdfast/etcd-ca.pem
#etcd_cert: /etc/holdfast/etcd-cert.pem
#etcd_key: /etc/holdfast/etcd-key.pem
#etcd_credentials: /etc/holdfast/etcd-credentials
#etcd_prefix: /holdfast/

# How long a command waits for another process that has the database.
#lock_wait: 30s
