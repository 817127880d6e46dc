//! Parses who may see what: the settings that `scontrol show config` and `sacctmgr show config`
//! print, and the roles that `sacctmgr show user withcoord` prints.

use super::config::values;
use super::reader::AnswerReader;
use crate::model::{AccessRules, PrivateData, Problem};
use crate::slurm::problems::{cut_short, garbled};

/// sacctmgr prints the local slurm.conf first, and slurmdbd's settings after this line.
const DATABASE_HEADING: &str = "SlurmDBD configuration";
pub const ROLE_FIELDS: &str = "format=user,adminlevel,coordinators";

/// The settings of slurmctld or of slurmdbd that decide who sees what.
#[derive(Debug, PartialEq, Eq)]
pub struct AccessSettings {
    pub private: PrivateData,
    pub is_usage_private: bool,
    pub slurm_user: Option<String>,
    /// This is slurmctld's: whether there is a slurmdbd to be asked too.
    pub has_database: bool,
    /// This is slurmdbd's `DisableCoordDBD`.
    pub ignores_coordinators: bool,
}

impl AccessSettings {
    fn parse(text: &str) -> Result<Self, Problem> {
        let value = |name| {
            values(text, name)
                .last()
                .map(|value| value.trim().to_ascii_lowercase())
        };
        let private = (value("PrivateData").filter(|value| !value.is_empty()))
            .ok_or_else(|| garbled("its configuration has no PrivateData"))?;
        // Slurm prints the user as `slurm(64030)`.
        let slurm_user = values(text, "SlurmUser")
            .last()
            .and_then(|user| user.trim().rsplit_once('('));
        Ok(Self {
            private: PrivateData::parse(&private),
            is_usage_private: private.contains("usage") || private.contains("all"),
            slurm_user: slurm_user.map(|(name, _)| name.into()),
            has_database: !matches!(
                value("AccountingStorageType").as_deref(),
                Some("accounting_storage/none" | "(null)")
            ),
            ignores_coordinators: value("DisableCoordDBD").is_some_and(|value| value != "no"),
        })
    }

    pub fn of_controller(mut answer: AnswerReader) -> Result<Self, Problem> {
        Self::parse(&String::from_utf8_lossy(&answer.read_up_to(u64::MAX)?))
    }

    pub fn of_database(mut answer: AnswerReader) -> Result<Self, Problem> {
        let bytes = answer.read_up_to(u64::MAX)?;
        let text = String::from_utf8_lossy(&bytes);
        let (_, of_database) = (text.split_once(DATABASE_HEADING))
            .ok_or_else(|| garbled("it shows no configuration of slurmdbd"))?;
        Self::parse(of_database)
    }
}

/// Adds the operators and coordinators to `rules`. A line is such as `user1|None|physics,optics`.
pub fn add_roles(mut answer: AnswerReader, mut rules: AccessRules) -> Result<AccessRules, Problem> {
    let mut line = Vec::new();
    while answer.read_line(&mut line)? {
        answer.entry_size.reset();
        // Half of a line could name another account than the whole.
        let text = String::from_utf8_lossy(line.strip_suffix(b"\n").ok_or_else(cut_short)?);
        let [user, level, accounts] = Vec::from_iter(text.trim().split('|'))[..] else {
            continue;
        };
        if matches!(level, "Operator" | "Administrator") {
            rules.operators.insert(user.into());
        }
        let accounts = accounts.split(',').filter(|name| !name.is_empty());
        for account in accounts {
            rules
                .coordinators
                .entry(user.into())
                .or_default()
                .insert(account.into());
        }
    }
    Ok(rules)
}
