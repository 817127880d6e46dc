//! The names of a simulated cluster's nodes, users, accounts and jobs. Indexes count from 0.

pub const USERS: usize = 12;
pub const ACCOUNTS: [&str; 4] = ["physics", "chemistry", "climate", "genomics"];
pub const JOB_NAMES: [&str; 7] = [
    "relax", "md-run", "forecast", "align", "train", "sweep", "post.sh",
];

pub fn node_name(index: usize, nodes: usize) -> String {
    let digits = nodes.to_string().len().max(2);
    format!("node{:0digits$}", index + 1)
}

pub fn user_name(index: usize) -> String {
    format!("user{:02}", index + 1)
}

pub fn account_name(index: usize) -> String {
    match (ACCOUNTS[index % ACCOUNTS.len()], index / ACCOUNTS.len()) {
        (field, 0) => field.into(),
        (field, number) => format!("{field}{number}"),
    }
}
