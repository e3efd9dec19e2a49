//! Opening a file, and refusing it if it is not a whole database in a format that this program knows.

use std::fs::File;
use std::sync::Arc;

use anyhow::Result;

use super::database::{Check, Database};
use super::disk::{Disk, Tick};
use super::error::{Fault, Place};
use super::transaction::Reader;
use super::{meta, stamp};

const PAGE: u64 = 4096;

impl Database {
    /// Opens a file without changing it, and gives its format, which this program knows.
    pub fn open(file: Arc<File>, place: Place, check: Check, tick: Option<Tick>) -> Result<(Arc<Self>, u32)> {
        let disk = Disk::new(file, tick);
        match disk.file.metadata().map_err(|error| place.io(error))?.len() {
            0 => return Err(place.damaged("it is empty").into()),
            1..PAGE => return Err(place.damaged("it is truncated, or is not a Holdfast database").into()),
            _ => {}
        }
        let digest = stamp::check_digest(&disk.file).map_err(|error| place.io(error))?;
        if digest.is_some() {
            // A backup that is written to is a backup no longer.
            disk.write(stamp::DIGEST_AT, &stamp::NO_DIGEST).map_err(|error| place.io(error))?;
        }
        let database = Self::start(disk, place, check)?;
        let place = &database.place;
        match meta::format(&Reader::begin(database.clone(), None)?)? {
            None => Err(place.damaged("it is not a Holdfast database").into()),
            Some(found) if found > meta::FORMAT => {
                Err(Fault::Newer { path: place.path.clone(), found, known: meta::FORMAT }.into())
            }
            Some(_) if digest == Some(false) => Err(place.damaged("its bytes do not match their digest").into()),
            Some(format) => Ok((database, format)),
        }
    }
}
