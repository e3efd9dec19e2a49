//! Describes a container: by its unit if Holdfast wrote that, and otherwise by what podman says of it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::image::{current_tag, held_reference};
use super::names::{KIND, multiline_path, unit_name, variables_path};
use crate::host::podman::{self, Inspected, Podman};
use crate::host::systemd::Systemd;
use crate::model::Cancel;
use crate::resource::unit_text::{UNITS, read, settings, variables_in, words};
use crate::resource::{AdoptedFields, Adoption};

const TIMEOUT: Duration = Duration::from_secs(60);
/// The options of `podman run` that a declaration stands for, or makes needless.
const COVERED: &str = "-d --detach --name --rm --replace --restart --pull -e --env --env-file -p --publish -v --volume --network --net -u --user";
/// podman gives these to every container.
const BUILT_IN_VARIABLES: [&str; 5] = ["container", "HOME", "HOSTNAME", "PATH", "TERM"];

#[derive(Default)]
struct Described {
    image: String,
    command: Vec<String>,
    env: Vec<(String, String)>,
    ports: Vec<String>,
    volumes: Vec<String>,
    network: Option<String>,
    user: Option<String>,
    is_running: bool,
}

pub fn adopt(name: &str, adoption: &mut Adoption) -> Result<()> {
    let Described { image, command, env, ports, volumes, network, user, is_running } =
        match read(&format!("{UNITS}/{}", unit_name(name)))? {
            Some(unit) => from_unit(name, &unit, adoption)?,
            None => from_podman(name, adoption)?,
        };
    let mut fields = AdoptedFields::default().text("image", &image).list_if_any("command", &command);
    fields = adoption.with_env(KIND, name, fields, &env).list_if_any("ports", &ports).list_if_any("volumes", &volumes);
    for (field, value) in [("network", network), ("user", user), ("state", (!is_running).then(|| "stopped".into()))] {
        fields = value.iter().fold(fields, |fields, value| fields.text(field, value));
    }
    adoption.declare(KIND, name, fields);
    Ok(())
}

fn from_unit(name: &str, unit: &str, adoption: &Adoption) -> Result<Described> {
    let argv = words(settings(&unit.replace("\\\n", " "), "ExecStart").next().unwrap_or_default());
    let at =
        argv.iter().position(|word| *word == current_tag(name)).context("its unit is not as Holdfast writes it")?;
    let option =
        |start: &'static str| argv[..at].iter().filter_map(move |word| word.strip_prefix(start).map(String::from));
    let multiline = variables_in(&read(&multiline_path(name))?.unwrap_or_default());
    let variable = |line: &str| match line.split_once('=') {
        Some((name, value)) => Some((name.to_owned(), value.to_owned())),
        None => multiline.iter().find(|(name, _)| name == line).cloned(),
    };
    let variables = read(&variables_path(name))?.unwrap_or_default();
    Ok(Described {
        image: held_reference(adoption.state_dir.as_deref(), name)?,
        command: argv[at + 1..].to_vec(),
        env: variables.lines().filter(|line| !line.starts_with('#')).filter_map(variable).collect(),
        ports: option("--publish=").collect(),
        volumes: option("--volume=").collect(),
        network: option("--network=").next(),
        user: option("--user=").next(),
        is_running: Systemd::connect()?.unit(&unit_name(name))?.is_active(),
    })
}

fn from_podman(name: &str, adoption: &mut Adoption) -> Result<Described> {
    ensure!(podman::is_installed(), "podman is not installed");
    let podman = Podman { timeout: TIMEOUT, cancel: &Cancel::default() };
    let (container, defaults) = podman.inspect(name)?;
    let Inspected { config, host_config, .. } = &container;
    let command = config.cmd.clone().filter(|_| config.cmd != defaults.cmd).unwrap_or_default();

    let typed = config.create_command.as_deref().unwrap_or_default();
    let options = typed.strip_suffix(&command[..]).unwrap_or(typed).iter().filter(|word| word.starts_with('-'));
    let names = options.filter_map(|option| option.split('=').next());
    for other in names.filter(|option| COVERED.split(' ').all(|covered| covered != *option)) {
        adoption.leave_out(format_args!("{other} of {KIND}:{name}"), "no field of a container stands for it");
    }
    let mut change =
        format!("makes a new container, and fails until this one is removed with `podman rm --force {name}`");
    if container.has_anonymous_volume() {
        change += "; before that, copy the data out of its anonymous volumes, which are declared by their paths: \
                   `podman volume prune` deletes those, and so may the removal of a container that was run with --rm";
    }
    adoption.first_apply(KIND, name, change);

    let own_variables =
        config.env.iter().flatten().filter(|it| !defaults.env.iter().flatten().any(|other| other == *it));
    let was_given =
        |name: &str| typed.iter().any(|word| word.trim_start_matches("--env=").starts_with(&format!("{name}=")));
    let env = own_variables.filter_map(|variable| variable.split_once('='));
    let env = env.filter(|(name, _)| !BUILT_IN_VARIABLES.contains(name) || was_given(name));
    let mut env: Vec<_> = env.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    env.sort();
    let named_network = container.network_settings.networks.keys().find(|network| *network != "podman");
    let built_in_network = Some(&host_config.network_mode).filter(|mode| matches!(mode.as_str(), "host" | "none"));
    Ok(Described {
        image: container.image_name.clone(),
        command,
        env,
        ports: container.ports(),
        volumes: container.volumes(),
        network: built_in_network.or(named_network).cloned(),
        user: Some(config.user.clone()).filter(|user| *user != defaults.user),
        is_running: container.state.running,
    })
}
