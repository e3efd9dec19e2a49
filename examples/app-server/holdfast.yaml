# nginx in front of two instances of an app, with PostgreSQL, a container, a vendor's package, a nightly job and a data
# disk. modules/nginx and modules/postgresql come from `holdfast module add`.
#
# Before you apply it, put your own values in `vars` and the vendor's key in vendor.asc, and set the password:
#   holdfast secret key > secrets/recipients
#   holdfast secret set database < password.txt
#
# The release is fetched before anything is installed, so for https the host must have ca-certificates already.
vars:
  release:
    version: 1.0.0
    sha256: "0000000000000000000000000000000000000000000000000000000000000000"
  downloads: https://downloads.example.org/shop
  docs_image: registry.example.org/shop/docs:1
  vendor_url: https://apt.example.org
  data_disk: {device: LABEL=data, type: ext4}

modules:
  - use: postgresql
    vars:
      roles: {shop: {password_secret: database}}
      databases: {shop: {owner: shop}}
  # One instance after the other: nginx always has one to send requests to, and a bad release never reaches the second.
  - use: app
    as: shop-1
    vars: &shop
      port: 8001
      version: "{{ release.version }}"
      url: "{{ downloads }}/shop-{{ release.version }}.tar.gz"
      sha256: "{{ release.sha256 }}"
      database: shop
      password_secret: database
    after: [module:postgresql, package:shop-runtime]
  - use: app
    as: shop-2
    vars: {<<: *shop, port: 8002}
    after: [module:shop-1]
  - use: nginx
    vars:
      sites:
        shop: {proxy: ["127.0.0.1:8001", "127.0.0.1:8002"]}
        docs: {names: [docs.example.org], proxy: ["127.0.0.1:8003"]}

mounts:
  /srv/data: {device: "{{ data_disk.device }}", type: "{{ data_disk.type }}"}

repositories:
  vendor: {url: "{{ vendor_url }}", suites: stable, key: vendor.asc}

packages:
  ca-certificates:
  podman: {recommends: false}
  shop-runtime:

directories:
  /srv/data/dumps: {owner: postgres, mode: 0700, after: [module:postgresql]}

containers:
  docs: {image: "{{ docs_image }}", ports: ["127.0.0.1:8003:80"]}

timers:
  # One dump for each day of the week. A dump that fails leaves the last good one.
  dump:
    run: pg_dump --format=custom --file=new shop && mv new "shop-$(date +%u).dump"
    at: "30 2 * * *"
    user: postgres
    cwd: /srv/data/dumps
    catch_up: true
    after: [directory:/srv/data/dumps]

checks:
  front-page: {http: "http://127.0.0.1/health", within: 10s, after: [module:shop-2, module:nginx]}
  docs: {http: "http://127.0.0.1:8003/", within: 30s}
