//! Asks Slurm who may see which jobs. slurm.conf's `PrivateData` governs squeue and slurmdbd.conf's
//! governs sacct, so whatever either hides is hidden.

use std::time::Duration;

use super::formats::access::{AccessSettings, ROLE_FIELDS, add_roles};
use super::running_command::run;
use crate::model::{AccessRules, Problem};

const REMEDY: &str = "Put scontrol and sacctmgr on PATH, and check that `sacctmgr show config` works by hand as this user.";

/// If Slurm's rules cannot be read, they let users see only their own jobs, and the problem says why.
pub async fn rules(timeout: Duration) -> (AccessRules, Option<Problem>) {
    let own_jobs_only = |slurm_user, problem| {
        (
            AccessRules::own_jobs_only(slurm_user),
            Some(Problem {
                remedy: REMEDY,
                ..problem
            }),
        )
    };
    let controller = match run(
        "scontrol",
        &["show", "config"],
        AccessSettings::of_controller,
        timeout,
    )
    .await
    {
        Ok(settings) => settings,
        Err(error) => return own_jobs_only(None, error.into()),
    };
    let rules = AccessRules {
        private: controller.private,
        is_usage_private: controller.is_usage_private,
        ..AccessRules::own_jobs_only(controller.slurm_user.clone())
    };
    if !controller.has_database {
        return (rules, None);
    }
    match with_database(rules, timeout).await {
        Ok(rules) => (rules, None),
        Err(problem) => own_jobs_only(controller.slurm_user, problem),
    }
}

async fn with_database(mut rules: AccessRules, timeout: Duration) -> Result<AccessRules, Problem> {
    let database = run(
        "sacctmgr",
        &["show", "config"],
        AccessSettings::of_database,
        timeout,
    )
    .await?;
    rules.private = rules.private.union(database.private);
    rules.is_usage_private |= database.is_usage_private;
    if !(rules.private.jobs || rules.private.nodes || rules.is_usage_private) {
        return Ok(rules);
    }
    let arguments = [
        "--noheader",
        "--parsable2",
        "show",
        "user",
        "withcoord",
        ROLE_FIELDS,
    ];
    let mut rules = run(
        "sacctmgr",
        &arguments,
        |answer| add_roles(answer, rules),
        timeout,
    )
    .await?;
    if database.ignores_coordinators {
        rules.coordinators.clear();
    }
    Ok(rules)
}
