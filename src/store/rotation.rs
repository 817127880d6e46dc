//! Moving the newer records to the older file, which keeps as many of both as there is room for.
//!
//! The older file is replaced in one step, and only then is the newer one removed. A crash in
//! between leaves records in both, which `was_cut_short` finds and another rotation mends.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use tracing::info;

use super::record_file::tail;
use super::retention::{self, Removed, Summary};

pub struct Rotation<'a> {
    pub older: &'a Path,
    pub newer: &'a Path,
    /// For both files together.
    pub max_size: u64,
}

impl Rotation<'_> {
    /// Ages are counted back from `now`, or else from the newest record.
    pub fn run(&self, now: Option<f64>) -> io::Result<Removed> {
        let (older, newer) = (open(self.older)?, File::open(self.newer)?);
        if older.is_none() && newer.metadata()?.len() <= retention::kept_size(self.max_size) {
            return fs::rename(self.newer, self.older).map(|()| Removed::default());
        }
        let doubled = match self.was_cut_short()? {
            true => lines(older.as_ref())?.collect::<io::Result<_>>()?,
            false => HashSet::new(),
        };
        let all = || {
            let is_doubled =
                |line: &io::Result<_>| line.as_ref().is_ok_and(|l| doubled.contains(l));
            let newer = lines(Some(&newer))?.filter(move |line| !is_doubled(line));
            io::Result::Ok(lines(older.as_ref())?.chain(newer))
        };
        let summaries = all()?.map(|line| line.map(|line| Summary::of(&line)));
        let mut summaries = summaries.collect::<io::Result<Vec<_>>>()?;
        let now = now.or_else(|| summaries.iter().rev().find_map(|line| line.end_time));
        let removed = retention::choose(&mut summaries, self.max_size, now.unwrap_or_default());

        let spare = self.newer.with_extension("spare");
        let replace = || {
            let mut options = File::options();
            options.write(true).create(true).truncate(true).mode(0o600);
            let mut out = BufWriter::new(options.open(&spare)?);
            for (line, _) in all()?
                .zip(&summaries)
                .filter(|(l, s)| s.is_kept || l.is_err())
            {
                out.write_all(&line?)?;
                out.write_all(b"\n")?;
            }
            // Without this a power cut could take records that had been on the disk for months.
            out.into_inner()?.sync_all()?;
            // What the site has moved away meanwhile must not come back.
            if !is_at(older.as_ref(), self.older) || !is_at(Some(&newer), self.newer) {
                return Err(io::Error::other("it was moved during a rotation"));
            }
            fs::rename(&spare, self.older)
        };
        replace().inspect_err(|_| _ = fs::remove_file(&spare))?;
        fs::remove_file(self.newer)?;
        log(removed, &summaries);
        Ok(removed)
    }

    /// Whether the older file's last line is in the newer file too.
    pub fn was_cut_short(&self) -> io::Result<bool> {
        let (Some(older), Some(newer)) = (open(self.older)?, open(self.newer)?) else {
            return Ok(false);
        };
        let end = tail(&older)?;
        let last = end.rsplit(|&byte| byte == b'\n').find(|l| !l.is_empty());
        for line in lines(Some(&newer))? {
            if Some(&line?[..]) == last {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn open(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        file => file.map(Some),
    }
}

/// From the start, and without their newlines.
fn lines(mut file: Option<&File>) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
    file.as_mut().map(Seek::rewind).transpose()?;
    Ok((file.into_iter()).flat_map(|file| BufReader::new(file).split(b'\n')))
}

fn is_at(file: Option<&File>, path: &Path) -> bool {
    let inode = |found: io::Result<fs::Metadata>| found.ok().map(|found| found.ino());
    file.and_then(|file| inode(file.metadata())) == inode(fs::metadata(path))
}

fn log(Removed { jobs, steps }: Removed, lines: &[Summary]) {
    let oldest = lines.iter().find(|line| line.is_job && line.is_kept);
    let oldest = oldest.and_then(|line| jiff::Timestamp::from_second(line.end_time? as i64).ok());
    let reach = oldest.map(|time| format!(" Jobs' records go back to {time}."));
    if jobs.all + steps.all > 0 {
        info!(
            "removed the records of {} jobs and {} steps, to stay within --records.max-size.{}",
            jobs.all,
            steps.all,
            reach.unwrap_or_default()
        );
    }
}
