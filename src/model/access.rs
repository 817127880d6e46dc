//! What Slurm lets each user see of others' jobs. The cluster role's API shows a caller no more.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::PrivateData;

/// The jobs of one user, and those of the accounts that the user coordinates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VisibleJobs {
    pub user: String,
    pub accounts: BTreeSet<String>,
}

impl VisibleJobs {
    /// A name that Slurm did not give is empty, and Slurm before 23.11 gives `nobody` for any user whom it
    /// cannot look up. Neither says whose a job is.
    pub fn contains(&self, user: &str, account: &str) -> bool {
        !matches!(user, "" | "nobody") && user == self.user || self.accounts.contains(account)
    }
}

/// What Slurm's two `PrivateData` settings hide together, and from whom they hide nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessRules {
    pub private: PrivateData,
    /// `PrivateData=usage`, which hides others' totals even where their jobs are shown.
    pub is_usage_private: bool,
    /// `SlurmUser`, as whom `MailProg` runs.
    pub slurm_user: Option<String>,
    /// Slurm's operators and administrators.
    pub operators: HashSet<String>,
    /// Each coordinator's accounts, with their sub-accounts.
    pub coordinators: HashMap<String, BTreeSet<String>>,
}

impl AccessRules {
    /// The rules while Slurm's cannot be read.
    pub fn own_jobs_only(slurm_user: Option<String>) -> Self {
        Self {
            private: PrivateData {
                jobs: true,
                nodes: true,
            },
            is_usage_private: true,
            slurm_user,
            operators: HashSet::new(),
            coordinators: HashMap::new(),
        }
    }

    /// Whether it is root or `SlurmUser`, whom Slurm trusts without asking its database.
    pub fn is_system_user(&self, user: &str) -> bool {
        user == "root" || self.slurm_user.as_deref() == Some(user)
    }

    fn sees_everything(&self, user: &str) -> bool {
        self.is_system_user(user) || self.operators.contains(user)
    }

    fn limit_if(&self, is_private: bool, user: &str) -> Option<VisibleJobs> {
        (is_private && !self.sees_everything(user)).then(|| VisibleJobs {
            user: user.into(),
            accounts: self.coordinators.get(user).cloned().unwrap_or_default(),
        })
    }

    /// `None` if the user may see every job.
    pub fn visible_jobs(&self, user: &str) -> Option<VisibleJobs> {
        self.limit_if(self.private.jobs, user)
    }

    /// The jobs that a report may add up for the user. `None` is all of them.
    pub fn visible_usage(&self, user: &str) -> Option<VisibleJobs> {
        self.limit_if(self.private.jobs || self.is_usage_private, user)
    }

    pub fn hides_nodes_from(&self, user: &str) -> bool {
        self.private.nodes && !self.sees_everything(user)
    }
}
