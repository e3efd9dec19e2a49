//! Describes a mount point by its line in fstab, or else by what the kernel has mounted there.

use anyhow::{Context, Result, anyhow};

use super::spec;
use crate::host::mounts::fstab::{self, Fstab};
use crate::host::mounts::{Entry, table};
use crate::model::{Fields, Value};
use crate::resource::{AdoptedFields, Adoption};

pub fn adopt(path: &str, adoption: &mut Adoption) -> Result<()> {
    let fstab = Fstab::read()?;
    let lines = fstab.lines_for(path);
    let row = table::at(path)?;
    let from_kernel = || {
        let row = row.as_ref().context("nothing is mounted there, and /etc/fstab does not list it")?;
        let flags = row.flags.iter().filter(|flag| !matches!(flag.as_str(), "rw" | "relatime"));
        let own = row.options.iter().filter(|option| !matches!(option.as_str(), "rw" | "ro"));
        let entry = Entry {
            device: row.source.clone(),
            fstype: row.fstype.clone(),
            options: flags.chain(own).cloned().collect(),
        };
        row.is_whole.then_some(entry).context("a directory is bound there, and /etc/fstab does not say which")
    };
    let mut entry = declarable(path, lines.entry().map_or_else(from_kernel, Ok)?)?;
    let boot_line = spec::boot_line(path, &entry, &fstab);
    // The options that Holdfast adds by itself need not be declared.
    while let Some((_, fewer)) = entry.options.split_last() {
        let shorter = Entry { options: fewer.to_vec(), ..entry.clone() };
        if spec::boot_line(path, &shorter, &fstab) != boot_line {
            break;
        }
        entry = shorter;
    }
    if lines.texts != [boot_line.as_str()] {
        let change = format!("gives it this line in {}, and makes the bare mount point immutable", fstab::PATH);
        adoption.first_apply(spec::KIND, path, format_args!("{change}: {boot_line}"));
    } else if row.is_none() {
        adoption.first_apply(spec::KIND, path, "mounts it");
    }
    let mut fields = AdoptedFields::default().text("device", &entry.device);
    if !matches!(&*entry.fstype, "auto" | "none") {
        fields = fields.text("type", &entry.fstype);
    }
    adoption.declare(spec::KIND, path, fields.list_if_any("options", &entry.options));
    Ok(())
}

/// The entry as a site would mean it. One that no site may declare, such as one with a password, is an error.
fn declarable(path: &str, Entry { device, fstype, options }: Entry) -> Result<Entry> {
    let fields =
        vec![("device", Value::Text(device)), ("type", Value::Text(fstype)), ("options", Value::List(options))];
    spec::parse(path, &Fields(fields)).map_err(|error| anyhow!(error.message))?.context("it is absent")
}
