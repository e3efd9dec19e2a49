# What examples/app-server declares, for Ansible. `race` supplies the templates, the password and the release's digest.
- hosts: localhost
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: /usr/bin/python3
    version: 1.0.0
    instances: {shop-1: 8001, shop-2: 8002}
    release: "/var/cache/shop-{{ version }}.tar.gz"
  tasks:
    - name: Mount the data disk
      ansible.posix.mount:
        {path: /srv/data, src: /var/disk, fstype: none, opts: "bind,nofail,x-systemd.before=local-fs.target", state: mounted}

    - name: Add the vendor's repository
      ansible.builtin.template: {src: "templates{{ item }}", dest: "{{ item }}", mode: "0644"}
      loop: [/etc/apt/keyrings/holdfast-vendor.asc, /etc/apt/sources.list.d/holdfast-vendor.sources]
      register: repository

    - name: Install the packages
      ansible.builtin.apt:
        name: [ca-certificates, nginx, podman, postgresql-15, shop-runtime]
        install_recommends: false
        update_cache: "{{ repository.changed }}"

    - name: Configure PostgreSQL
      ansible.builtin.template:
        src: templates/etc/postgresql/15/main/conf.d/holdfast.conf
        dest: /etc/postgresql/15/main/conf.d/holdfast.conf
        owner: postgres
        mode: "0644"
        validate: /usr/lib/postgresql/15/bin/postgres -C port -D / -c config_file=%s
      notify: Restart PostgreSQL

    - name: List who may log in from other hosts
      ansible.builtin.blockinfile:
        path: /etc/postgresql/15/main/pg_hba.conf
        marker: "# {mark} holdfast postgresql-remote-logins"
        block: "# Who may log in from other hosts."
      notify: Restart PostgreSQL

    - name: Restart PostgreSQL before it is used
      ansible.builtin.meta: flush_handlers

    - name: Run PostgreSQL
      ansible.builtin.systemd: {name: postgresql, state: started, enabled: true}

    - name: Set up the database
      become: true
      become_user: postgres
      become_method: su
      block:
        - name: Make the role
          community.postgresql.postgresql_user: {name: shop, password: "{{ password }}"}
          no_log: true
        - name: Make the database
          community.postgresql.postgresql_db: {name: shop, owner: shop}

    - name: Make the app's users
      ansible.builtin.user: {name: "{{ item }}", system: true, create_home: false, shell: /usr/sbin/nologin}
      loop: "{{ instances | list }}"

    - name: Make the directories
      ansible.builtin.file: {path: "{{ item.path }}", state: directory, owner: "{{ item.owner }}", mode: "{{ item.mode }}"}
      loop:
        - {path: "/opt/shop-1/{{ version }}", owner: root, mode: "0755"}
        - {path: "/opt/shop-2/{{ version }}", owner: root, mode: "0755"}
        - {path: /srv/data/dumps, owner: postgres, mode: "0700"}

    - name: Download the release
      ansible.builtin.get_url:
        url: "http://192.0.2.1:8090/shop/shop-{{ version }}.tar.gz"
        dest: "{{ release }}"
        checksum: "sha256:{{ sha256 }}"

    - name: Unpack the release
      ansible.builtin.unarchive:
        src: "{{ release }}"
        remote_src: true
        dest: "/opt/{{ item }}/{{ version }}"
        extra_opts: [--strip-components=1]
        creates: "/opt/{{ item }}/{{ version }}/VERSION"
      loop: "{{ instances | list }}"
      notify: Restart the app

    - name: Write the app's settings
      ansible.builtin.template: {src: "templates/etc/default/{{ item }}", dest: "/etc/default/{{ item }}", mode: "0600"}
      loop: "{{ instances | list }}"
      notify: Restart the app

    - name: Pull the image
      containers.podman.podman_image: {name: "192.0.2.1:5000/app:1"}
      register: image

    - name: Give it the name that the container's unit uses
      containers.podman.podman_tag: {image: "192.0.2.1:5000/app:1", target_names: ["localhost/holdfast/docs:current"]}
      when: image.changed

    - name: Write the units
      ansible.builtin.template: {src: "{{ item }}", dest: "/etc/systemd/system/{{ item | basename }}", mode: "0644"}
      with_fileglob: [templates/etc/systemd/system/*]
      notify: [Reload systemd, Restart the app]

    - name: Remove the welcome page
      ansible.builtin.file: {path: /etc/nginx/sites-enabled/default, state: absent}
      notify: Reload nginx

    - name: Configure nginx
      ansible.builtin.template:
        {src: templates/etc/nginx/nginx.conf, dest: /etc/nginx/nginx.conf, mode: "0644", validate: nginx -t -c %s}
      notify: Reload nginx

    - name: Restart what has changed before it is checked
      ansible.builtin.meta: flush_handlers

    - name: Run the services
      ansible.builtin.systemd: {name: "{{ item }}", state: started, enabled: true}
      loop: [shop-1, shop-2, nginx, holdfast-container-docs, holdfast-job-dump.timer]

    - name: Check that they answer
      ansible.builtin.uri: {url: "http://127.0.0.1:{{ item }}"}
      loop: [8001/health, 8002/health, 80/health, 8003/]
      register: answer
      until: answer.status == 200
      retries: 30
      delay: 1

  handlers:
    - name: Restart PostgreSQL
      ansible.builtin.systemd: {name: postgresql@15-main, state: restarted}
    - name: Reload systemd
      ansible.builtin.systemd: {daemon_reload: true}
    - name: Restart the app
      ansible.builtin.systemd: {name: "{{ item }}", state: restarted}
      loop: "{{ instances | list }}"
    - name: Reload nginx
      ansible.builtin.systemd: {name: nginx, state: reloaded}
