//! `jobwatt completions` and `jobwatt man-pages`. Both are generated from the flags' declarations.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use super::output::ignore_closed_pipe;

/// The sections, in roff, that end every man page.
const MAN_PAGE_FOOTER: &str = "\
.SH EXIT STATUS
0 after SIGTERM or SIGINT, or when a command is done and all is well; 1 if doctor, job, jobs, report or audit
has findings or warnings; 2 if it could not run.
.SH FILES
.TP
.I /etc/jobwatt/node.env\\fR, \\fI/etc/jobwatt/cluster.env
The settings of jobwatt.service and jobwatt\\-cluster.service.
.TP
.I /etc/jobwatt/mail.env
The settings of the MailProg, /usr/share/jobwatt/slurm/mail.
.TP
.I /var/lib/jobwatt
Saved counters, and the records of ended jobs.
.TP
.I /usr/share/jobwatt
Alerting rules, dashboards and sample configurations.
.SH SEE ALSO
The manual, in
.IR /usr/share/doc/jobwatt .
";

pub fn completions(mut command: Command, shell: Shell) -> Result<()> {
    // The script is buffered because clap_complete panics if it writes to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "jobwatt", &mut script);
    ignore_closed_pipe(io::stdout().write_all(&script))
}

pub fn man_pages(command: Command, folder: &Path) -> Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let shown = command
        .get_subcommands()
        .filter(|command| !command.is_hide_set());
    for command in shown.chain([&command]) {
        let page = Man::new(command.clone()).source(concat!("jobwatt ", env!("CARGO_PKG_VERSION")));
        let (path, mut text) = (folder.join(page.get_filename()), Vec::new());
        page.render(&mut text)?;
        text.extend(MAN_PAGE_FOOTER.bytes());
        fs::write(&path, text)
            .with_context(|| format!("cannot write {path:?}. Give a folder that exists"))?;
    }
    Ok(())
}
