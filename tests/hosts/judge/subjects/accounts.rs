//! Users and groups.

use crate::judge::subject::{Subject, declare};

pub fn subjects() -> Vec<Subject> {
    vec![group(), old_user(), leaving_user(), first_keys(), existing_keys(), new_user()]
}

fn group() -> Subject {
    Subject {
        name: "group",
        setup: "",
        starts: &[
            "true",
            "groupadd -g 3000 crew",
            "groupadd -g 3000 -p '$6$crew' crew; gpasswd -A daemon -M bin,daemon crew",
            "groupadd -o -g 50 crew",
        ],
        declarations: vec![
            declare("groups crew:", "getent group crew"),
            declare("groups crew: {gid: 3001}", "prints 3001 field group crew 3"),
            // What was declared absent never comes back.
            declare("groups crew: {state: absent}", "not getent group crew").drop_leaves(r"^\w+ crew\b"),
        ],
    }
}

fn old_user() -> Subject {
    Subject {
        name: "existing user",
        setup: "groupadd -g 3100 olga; useradd -m -u 3100 -g olga olga",
        starts: &[
            "true",
            "usermod -G adm,audio -c 'Olga,,,' -s /bin/bash -p '$6$old' olga; chage -d 0 -M 90 -E 30000 olga",
        ],
        declarations: vec![
            declare(
                "users olga: {uid: 3101, group: users, groups: [sudo], shell: /bin/dash}",
                "prints 3101:100 field passwd olga 3,4; prints 'users sudo' id -Gn olga; prints olga stat -c %U ~olga",
            ),
            declare(
                "users olga: {extra_groups: [audio, video], comment: 'Olga, ops', expires: 2040-01-02}",
                "prints 'Olga, ops' field passwd olga 5; prints 25568 field shadow olga 8
                 id -Gn olga | grep -w audio | grep -w video",
            ),
            declare("groups olga: {gid: 3102}", "prints 3102 field group olga 3"),
            // No old password returns, and the date of the last change goes with the password.
            declare(
                "users olga: {password_hash: $6$new, expires: never}",
                "prints '$6$new' field shadow olga 2; prints '' field shadow olga 8",
            )
            .drop_leaves("^password olga:"),
        ],
    }
}

fn leaving_user() -> Subject {
    Subject {
        name: "leaving user",
        setup: "groupadd -g 3200 lent",
        starts: &[
            "useradd gap; useradd -m -G lent -p '$6$left' left; userdel gap; chage -d 5 -E 1 -m 2 -M 90 -I 3 left",
            "useradd -r -M left; usermod -v 900000-900009 -w 910000-910009 left; gpasswd -A left lent >/dev/null",
            "useradd -o -u 1 -M left; groupmod -p '$6$group' left; gpasswd -A daemon left",
        ],
        declarations: vec![
            declare("users left: {shell: /bin/false}", "prints /bin/false field passwd left 7"),
            // What was declared absent never comes back. If it is declared again, it is new, and its home stays.
            declare("users left: {state: absent}", "not id left")
                .drop_leaves(r"^\w+ (left\b|lent left\b|/home/left\b)"),
        ],
    }
}

fn first_keys() -> Subject {
    Subject {
        name: "first keys",
        setup: "useradd -m -u 3350 fay",
        starts: &["true", "chmod 775 ~fay"],
        declarations: vec![
            declare(
                "users fay: {ssh_keys: ['{{ key }} new']}",
                "prints new su fay -c 'cut -d\" \" -f3 ~/.ssh/authorized_keys'",
            ),
            declare("users fay: {ssh_keys: []}", "not grep ssh- ~fay/.ssh/authorized_keys"),
        ],
    }
}

fn existing_keys() -> Subject {
    // No old key returns, and the file stays the user's alone.
    const REWRITTEN: &str = r"^(content /home/kim/\.ssh/authorized_keys |path /home/kim/\.ssh(/authorized_keys)? )";
    Subject {
        name: "existing keys",
        setup: "useradd -m -u 3300 kim",
        starts: &[
            "mkdir ~kim/.ssh; printf '%s\\n' '# mine' \"$KEY old\" \"$KEY kept\" >~kim/.ssh/authorized_keys",
            "install -d -m 777 -o kim ~kim/.ssh; printf '%s\\n' \"$KEY kept\" '' >~kim/.ssh/authorized_keys",
        ],
        declarations: vec![
            declare(
                "users kim: {ssh_keys: ['{{ key }} kept']}",
                "prints kept su kim -c 'cut -d\" \" -f3 ~/.ssh/authorized_keys'; prints '' find ~kim/.ssh -perm /022",
            )
            .drop_leaves(REWRITTEN),
            declare("users kim: {ssh_keys: []}", "not grep ssh- ~kim/.ssh/authorized_keys").drop_leaves(REWRITTEN),
        ],
    }
}

fn new_user() -> Subject {
    // A drop never removes a home, nor what the skeleton put in it.
    const HOME: &str = r"^\w+ /home/nina(/\.(bash_logout|bashrc|profile))? ";
    Subject {
        name: "new user",
        setup: "",
        starts: &["true"],
        declarations: vec![
            declare(
                "users nina: {uid: 3400, groups: [ninas], expires: never}
                 groups ninas: {system: true}
                 files /home/nina/.config/app/rc: {content: hers, owner: nina}",
                "prints 'nina ninas' id -Gn nina; prints hers su nina -c 'touch -c ~/.config/app && cat ~/.config/app/rc'",
            )
            .drop_leaves(HOME),
            declare(
                "users nina: {uid: 3400, expires: 2001-01-01, ssh_keys: ['{{ key }}']}",
                "not su nina -c true; grep -q ssh- ~nina/.ssh/authorized_keys",
            )
            .drop_leaves(HOME),
            declare("users daemonic: {system: true}", "not su daemonic -c true; id daemonic; not stat /home/daemonic"),
        ],
    }
}
