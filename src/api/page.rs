//! The page "My jobs": the table of `jobwatt jobs` under a form, or with an id what `jobwatt job`
//! prints. It has no script, and `maud` escapes all text. Its links have only a query, so they work
//! under whatever path a proxy serves the page.

use std::mem::take;

use clap::ValueEnum;
use hyper::StatusCode;
use maud::{Markup, html};

use super::answers::UserRequest;
use super::query::{ApiQuery, word_for};
use super::refusal::ApiRefusal;
use crate::commands::job::list::{JobOrder, JobOverview};
use crate::commands::job::list_output::{self, JobTable};
use crate::commands::job::{JobSummary, text};
use crate::commands::terminal::{escaped, plain};
use crate::export::page::styled_document;
use crate::export::response::{self, Response};

const TITLE: &str = "My jobs";

pub fn respond(request: &UserRequest) -> Response {
    let query = &request.query;
    let content = match query.id {
        Some(_) => request.job().map(one_job),
        None => request.jobs().map(|list| table(&list, query)),
    };
    let status = content
        .as_ref()
        .map_or_else(|refusal| refusal.status, |_| StatusCode::OK);
    let mut response = page(html! {
        header {
            h1 { (TITLE) }
            span.faint #user { (escaped(&request.user)) }
            @if query.id.is_some() { a #back href=(link(query, None)) { "Back to the list" } }
        }
        @if query.id.is_none() { (form(query)) }
        (content.unwrap_or_else(|refusal| notice(&refusal)))
    });
    *response.status_mut() = status;
    response
}

pub fn refused(refusal: &ApiRefusal) -> Response {
    page(html! { header { h1 { (TITLE) } } (notice(refusal)) })
}

fn page(body: Markup) -> Response {
    response::page(styled_document(
        TITLE,
        html! {},
        html! { main #for-user { (body) } },
    ))
}

fn notice(refusal: &ApiRefusal) -> Markup {
    html! { p.notice #refusal { "Nothing can be shown: " (escaped(&refusal.message)) "." } }
}

/// Sentences are taken out of the terminal's text, so that they wrap and the tables do not.
fn one_job(mut job: JobSummary) -> Markup {
    let [warnings, advice, notes] = [&mut job.warnings, &mut job.advice, &mut job.notes].map(take);
    html! {
        @for warning in warnings { p.notice { b { "Warning: " } (escaped(&warning)) } }
        @for advice in advice { p.notice { b { "Advice: " } (escaped(&advice)) } }
        div.scroll { pre #job { (plain(&text::job(&job))) } }
        @for note in notes { p.faint { (escaped(&note)) } }
    }
}

/// The link keeps the list's filter, for the way back.
fn link(query: &ApiQuery, id: Option<&str>) -> String {
    let query = ApiQuery {
        id: id.map(String::from),
        ..query.clone()
    };
    format!(
        "?{}",
        serde_urlencoded::to_string(query).unwrap_or_default()
    )
}

fn form(query: &ApiQuery) -> Markup {
    let field = |title: &str, name: &str, value: &Option<String>, hint: &str| {
        html! { label { (title) input name=(name) value=[value] placeholder=(hint) size="10"; } }
    };
    let checkbox = |title: &str, name: &str, value: Option<bool>| {
        html! { label { input type="checkbox" name=(name) value="true" checked[value == Some(true)]; (title) } }
    };
    html! {
        form #filter {
            (field("From", "from", &query.from, "YYYY-MM-DD"))
            (field("To", "to", &query.to, "now"))
            (field("User", "user", &query.user, ""))
            (field("Account", "account", &query.account, ""))
            (field("Partition", "partition", &query.partition, ""))
            label { "Order" select name="sort" {
                @for order in JobOrder::value_variants() {
                    @let word = word_for(order);
                    option value=(word) selected[query.sort.as_ref() == Some(&word)] { (meaning(order)) }
                }
            } }
            (checkbox("Others' jobs too", "all_users", query.all_users))
            (checkbox("Expand arrays", "expand_arrays", query.expand_arrays))
            button { "Show" }
        }
    }
}

/// The words that `--help` has for it.
fn meaning(order: &JobOrder) -> String {
    let help = order
        .to_possible_value()
        .and_then(|value| value.get_help().map(ToString::to_string));
    help.unwrap_or_default()
}

fn table(list: &JobOverview, query: &ApiQuery) -> Markup {
    let JobTable {
        titles,
        text_columns,
        rows,
    } = JobTable::of(list);
    let left_out = list_output::lines_left_out(list)
        .map(|note| note + " Choose a shorter time to see the others.");
    // The sentences come first, because nobody would find them under a thousand rows.
    html! {
        @for warning in list_output::warnings(list, "Follow a job's link to see why.") { p.notice { (escaped(&warning)) } }
        @for note in list_output::footnotes(list).into_iter().chain(left_out) { p.faint { (escaped(&note)) } }
        table #my-jobs {
            @if !rows.is_empty() {
                thead { tr { @for (column, title) in titles.iter().enumerate() {
                    th.figure[column >= text_columns] scope="col" { (escaped(title)) }
                } } }
            }
            tbody { @for (line, cells) in list.jobs.iter().zip(&rows) { tr {
                td { a href=(link(query, Some(&line.id))) { (cells[0]) } }
                @for (column, cell) in cells.iter().enumerate().skip(1) {
                    td.figure[column >= text_columns] { (escaped(cell)) }
                }
            } } }
        }
    }
}
