//! `container`: a podman container as a systemd service, with its image and a file for its variables.

mod adopt;
mod image;
mod names;
mod reference;
mod settings;

pub use self::image::Image;
use self::image::{ARCHIVE, IMAGE};
use self::names::{KIND, canonical, multiline_path, unit_name, variables_path};
use self::settings::{Settings, is_multiline};
use super::composite::{Composite, PartEdge, Parts, content, derived};
use super::file::File;
use super::service::Service;
use super::unit_text::{HEADER, UNITS, environment_file, quote_path, quote_word};
use super::{Adopter, Kind};
use crate::host::podman::NETWORK_LABEL;
use crate::model::{Capabilities, Field, FieldError, Fields, KindSchema, Merging, Mode, Shape, Value};

pub struct Container;

const SCHEMA: KindSchema = KindSchema {
    kind: KIND,
    section: "containers",
    about: "A podman container that runs as a systemd service.",
    name_is: "a name of lower-case letters, digits, `-`, `_` and `.`",
    shorthand: Some("image"),
    capabilities: Capabilities::COMPOSITE,
    canonical,
    fields: &[
        IMAGE,
        ARCHIVE,
        Field::new("command", Shape::Command, "In place of the image's command: a list, or words with no shell."),
        Field::new("env", Shape::Map, "Its environment variables. They are in no unit file or command line."),
        Field::new("ports", Shape::List, "Ports to publish, each as [ADDRESS:]HOST_PORT:PORT[/udp]."),
        Field::new("volumes", Shape::List, "Each as SOURCE:PATH[:OPTIONS], with a path or a volume's name as SOURCE."),
        Field::new("network", Shape::Text, "host, none, or the name of a podman network, which is made if need be."),
        Field::new("user", Shape::Text, "Whom it runs as inside, as USER[:GROUP].")
            .warn_if_null("it runs as the user that its image names, which is often root"),
        Field::new("state", Shape::Keyword(&["running", "stopped"]), "Whether it runs now and at boot, as by default.")
            .merging(Merging::AgreeWithDefault("running")),
    ],
};

impl Composite for Container {
    fn schema(&self) -> &'static KindSchema {
        &SCHEMA
    }

    fn adopter(&self) -> Option<Adopter> {
        Some(adopt::adopt)
    }

    fn expand(&self, name: &str, fields: &Fields) -> Result<Parts, Vec<FieldError>> {
        let settings = Settings::parse(fields)?;
        let mut parts = Parts::default();
        let image = parts.add(Image::SCHEMA, name, [settings.source.clone()]);
        let mut add_private = |path: String, text: String| {
            let text = derived(fields, &["env"], || content(&text));
            parts.add(File::SCHEMA, &path, [("content", text), ("mode", Value::Mode(Mode::new(0o600)))]);
            path
        };
        let multiline: Vec<_> = settings.env.iter().filter(|(_, value)| is_multiline(value)).collect();
        let may_be_multiline = fields.is_deferred("env") || !multiline.is_empty();
        let files = VariableFiles {
            podman: fields.has("env").then(|| add_private(variables_path(name), variables_file(settings.env))),
            systemd: may_be_multiline.then(|| add_private(multiline_path(name), environment_file(multiline))),
        };
        // No mode is declared, so the file is 0600 if the command holds a secret.
        let inputs = ["command", "ports", "volumes", "network", "user"];
        let text = derived(fields, &inputs, || content(&unit_file(name, &settings, &files)));
        parts.add(File::SCHEMA, format!("{UNITS}/{}", unit_name(name)), [("content", text)]);
        let word = fields.text("state").unwrap_or("running");
        let state = derived(fields, &["state"], || Value::Text(word.into()));
        let enabled = derived(fields, &["state"], || Value::Bool(word == "running"));
        let service = parts.add(Service::SCHEMA, unit_name(name), [("state", state), ("enabled", enabled)]);
        // The files wait for the image, so a pull that fails leaves the container as it is.
        parts.edges.extend((image + 1..service).map(|file| PartEdge { first: image, then: file, notifies: false }));
        parts.edges.extend((image..service).map(|part| PartEdge { first: part, then: service, notifies: true }));
        parts.receivers.push(service);
        Ok(parts)
    }
}

/// The paths of the files that hold `env`, by who reads each.
struct VariableFiles {
    podman: Option<String>,
    /// It has the values of several lines, which reach podman through its own environment.
    systemd: Option<String>,
}

/// podman takes all that follows the first `=` of a line as the value, so nothing is quoted. For a bare name, it takes
/// the value that it has itself.
fn variables_file(env: &[(String, String)]) -> String {
    let line = |(name, value): &(String, String)| {
        if is_multiline(value) { format!("{name}\n") } else { format!("{name}={value}\n") }
    };
    std::iter::once(HEADER.to_owned()).chain(env.iter().map(line)).collect()
}

fn unit_file(name: &str, settings: &Settings, files: &VariableFiles) -> String {
    let mut lines = vec![
        "[Unit]".to_owned(),
        format!("Description=The container {name}"),
        // Its image is on the disk, so it does not wait for a network to come up.
        "After=network.target".to_owned(),
        "StartLimitIntervalSec=0".to_owned(),
        "RequiresMountsFor=/var/lib/containers/storage".to_owned(),
    ];
    lines.extend(settings.host_paths().map(|path| format!("RequiresMountsFor={}", quote_path(path))));
    let service = [
        "",
        "[Service]",
        "Type=notify",
        "NotifyAccess=all",
        "Delegate=yes",
        "KillMode=mixed",
        // A `podman run` that is ended halfway leaves rules that send the container's ports to a dead address. So a stop
        // lets it finish, and `podman rm` ends the container.
        "KillSignal=SIGCONT",
        "TimeoutStopSec=30s",
        "Restart=always",
        "RestartSec=2s",
        // The statuses of a container that a stop has ended by a signal.
        "SuccessExitStatus=137 143",
        "Environment=PODMAN_SYSTEMD_UNIT=%n",
    ];
    lines.extend(service.map(String::from));
    lines.extend(files.systemd.iter().map(|path| format!("EnvironmentFile={path}")));
    if let Some(network) = settings.named_network() {
        // Another container may be making it at the same moment.
        let exists = format!("podman network exists {network}");
        let make = format!("{exists} || podman network create --label={NETWORK_LABEL} {network} || {exists}");
        lines.push(format!("ExecStartPre=/bin/sh -c {}", quote_word(&make)));
    }
    let mut run = vec![
        format!("podman run --name={name} --replace --rm --detach --pull=never"),
        "--cgroups=split --sdnotify=conmon --log-driver=journald".to_owned(),
    ];
    run.extend(files.podman.iter().map(|path| format!("--env-file={path}")));
    run.extend(settings.arguments().iter().map(|argument| quote_word(argument)));
    run.push(image::current_tag(name));
    run.extend(settings.command.iter().map(|word| quote_word(word)));
    lines.push(format!("ExecStart={}", run.join(" \\\n  ")));
    let remove = format!("podman rm --force --ignore --volumes {name}");
    lines.push(format!("ExecStop={remove}"));
    lines.push(format!("ExecStopPost=-{remove}"));
    format!("{HEADER}{}\n\n[Install]\nWantedBy=multi-user.target\n", lines.join("\n"))
}
