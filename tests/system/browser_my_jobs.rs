//! Uses the page "My jobs" in Chromium, behind a proxy that serves it under another path, as a
//! site's portal does.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use jobwatt::internals::{SlurmJob, clock};
use serde_json::{Value, json};

use super::chromium::BrowserTab;
use crate::support::client::Client;
use crate::support::controller::FakeCommands;
use crate::support::exporter::Exporter;
use crate::support::made_history::{MadeHistory, run_entries, slurm_run};
use crate::support::shipped::json_str;

const SECRET: &str = "the-secret-that-only-the-proxy-has";
const PORTAL_PATH: &str = "/portal/energy";
/// The table cuts a name, so the first attempt fits within what it shows.
const MARKUP: &str = r#"<img src=x onerror=a=1></pre></td><script>a=1</script>"'&amp;"#;

/// `user1` has the jobs 11 to 13, and `user2` has job 14. Each ran for an hour. Job 10 is
/// too old for the list, and its node has reported nothing.
fn history() -> MadeHistory {
    let (mut history, now) = (MadeHistory::new(None), clock::now().wall.seconds() as u64);
    let long_ago = now - 30 * 86_400;
    let unreported = SlurmJob {
        user: "user1".into(),
        ..slurm_run(10, "physics", "node2", long_ago..long_ago + 3_600)
    };
    history.poll(long_ago + 3_600, &[], &[unreported]);
    for (id, name, user, account, state, watts) in [
        (11, "relax", "user1", "physics", "COMPLETED", 300),
        (12, MARKUP, "user1", "optics", "FAILED", 100),
        (13, "anneal", "user1", "physics", "TIMEOUT", 200),
        (14, "hidden", "user2", "physics", "COMPLETED", 400),
    ] {
        let start = now - u64::from(20 - id) * 3_600;
        let seconds = start..start + 3_600;
        history.add("node1", run_entries(id, seconds.clone(), watts));
        let run = SlurmJob {
            name: name.into(),
            user: user.into(),
            outcome: Some(state),
            ..slurm_run(id, account, "node1", seconds.clone())
        };
        history.poll(seconds.end, &[], &[run]);
    }
    history
}

/// Starts a proxy at which `user1` has logged in, and returns the page's URL there.
fn portal(role: &Exporter) -> String {
    let upstream = Client::of(&role.address)
        .with_header(&format!("Authorization: Bearer {SECRET}"))
        .with_header("X-Remote-User: user1");
    let pass_on = move |mut browser: TcpStream| {
        let lines = BufReader::new(&browser).lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let answer = match head.first()?.split(' ').nth(1)?.strip_prefix(PORTAL_PATH) {
            Some(query) => upstream.get(&format!("/my-jobs{query}")).ok()?,
            None => "HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\nNot the portal's".into(),
        };
        browser.write_all(answer.as_bytes()).ok()
    };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}{PORTAL_PATH}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for browser in listener.incoming().flatten() {
            let pass_on = pass_on.clone();
            thread::spawn(move || pass_on(browser));
        }
    });
    url
}

/// The cells under one title of the table.
fn column(tab: &mut BrowserTab, title: &str) -> Value {
    let index = format!("$$('th').findIndex(it => it.innerText == {title:?})");
    tab.evaluate(&format!(
        "$$('tbody tr').map(row => row.cells[{index}].innerText)"
    ))
}

fn text(tab: &mut BrowserTab, selector: &str) -> String {
    json_str(&tab.evaluate(&format!("$({selector:?}).innerText"))).into()
}

/// The page's security policy would stop a script by itself, so this looks for the elements too.
#[track_caller]
fn assert_no_markup_got_in(tab: &mut BrowserTab) {
    let found = tab.evaluate("[$$('script, img').length, 'a' in window]");
    assert_eq!(found, json!([0, false]));
}

#[test]
#[ignore = "needs Chromium; tests/run runs it"]
fn a_user_lists_filters_and_opens_their_jobs_through_a_proxy() {
    let (history, slurm) = (history(), FakeCommands::new(""));
    let (file, unreported) = (history.path(), history.run("job 10 --json").json(1));
    drop(history.writer);
    let config = "PrivateData = jobs\nAccountingStorageType = accounting_storage/none\n";
    slurm.write("config", config);
    slurm.write("secret", SECRET);
    let role = Exporter::listening(
        (slurm.cluster_role().arg("--price=0.5 EUR"))
            .env("JOBWATT_HISTORY_FILE", file)
            .env("JOBWATT_API_PROXY_SECRET_FILE", slurm.path("secret")),
    );
    let (url, tab) = (portal(&role), &mut BrowserTab::open());

    tab.leave_by(&format!("location = {url:?}"));
    assert_eq!(text(tab, "#user"), "user1");
    for (title, cells) in [
        ("Job", ["13", "12", "11"]),
        ("Name", ["anneal", "<img src=x onerror=a=1>…", "relax"]),
        ("State", ["TIMEOUT", "FAILED", "COMPLETED"]),
        ("kWh", ["0.200", "0.100", "0.300"]),
        ("Cost EUR", ["0.100", "0.050", "0.150"]),
        ("CPUs busy", ["100.0%"; 3]),
    ] {
        assert_eq!(column(tab, title), json!(cells), "{title}");
    }
    assert_no_markup_got_in(tab);

    tab.leave_by("$$('tbody a')[1].click()");
    let job = text(tab, "#job");
    assert!(job.contains(MARKUP) && job.contains("360,000 J"), "{job}");
    assert_no_markup_got_in(tab);
    tab.leave_by("$('#back').click()");

    // Another user's job in the same account stays hidden, whatever the form asks for.
    tab.evaluate("$('[name=account]').value = 'physics', $('[name=sort]').value = 'energy'");
    tab.leave_by("$('[name=all_users]').click(), $('button').click()");
    assert_eq!(column(tab, "Job"), json!(["11", "13"]));
    tab.leave_by("$('tbody a').click()");
    assert!(text(tab, "#job").contains("1,080,000 J"));
    tab.leave_by("$('#back').click()");
    assert_eq!(column(tab, "Job"), json!(["11", "13"]));
    let form = tab.evaluate("[...new FormData($('form')).values()].filter(it => it)");
    assert_eq!(form, json!(["physics", "energy", "true"]));

    // A mistake in the form is explained, and the form keeps what was typed.
    let mistake = format!("\">{MARKUP}");
    tab.evaluate(&format!("$('[name=user]').value = {mistake:?}"));
    tab.leave_by("$('[name=from]').value = 'soon', $('button').click()");
    assert!(text(tab, "#refusal").contains("from is wrong"));
    assert_eq!(tab.evaluate("$('[name=user]').value"), mistake);
    assert_no_markup_got_in(tab);

    tab.leave_by("location.search = 'id=10'");
    let warning = json_str(&unreported["warnings"][0]);
    assert_eq!(text(tab, ".notice"), format!("Warning: {warning}"));

    tab.leave_by("location.search = 'id=14'");
    assert!(text(tab, "#refusal").contains("no job 14 that you may see"));
    tab.leave_by("$('#back').click()");
    assert_eq!(column(tab, "Job"), json!(["13", "12", "11"]));
    assert_eq!(tab.evaluate("location.pathname"), PORTAL_PATH);
}
