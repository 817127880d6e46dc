//! PromQL label matchers for names and ids, escaped so that no name can change a query's meaning.

use std::collections::BTreeSet;

/// Longer lists of values are spread over several matchers. A query has at most four such lists, and
/// VictoriaMetrics takes 16 KiB by default.
const MAX_BYTES_IN_A_MATCHER: usize = 3_500;

/// A matcher for the series in which `label` is exactly `value`.
pub fn label_is(label: &str, value: &str) -> String {
    format!("{label}={}", quoted(value))
}

/// Matchers for the series in which `label` is any of `values`. Each matcher needs a query of its
/// own. Without values there are no matchers, and so no queries.
pub fn label_is_any<'a>(label: &str, values: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let regex_literal = |value: &str| {
        let escape = |c: char| r"\.+*?()|[]{}^$".contains(c).then_some('\\');
        String::from_iter(value.chars().flat_map(|c| escape(c).into_iter().chain([c])))
    };
    let (mut batches, mut room) = (Vec::<Vec<String>>::new(), 0);
    for value in BTreeSet::from_iter(values).into_iter().map(regex_literal) {
        let bytes = quoted(&value).len();
        match batches.last_mut().filter(|_| bytes <= room) {
            Some(batch) => batch.push(value),
            None => {
                batches.push(vec![value]);
                room = MAX_BYTES_IN_A_MATCHER;
            }
        }
        room = room.saturating_sub(bytes);
    }
    let matcher = |batch: &Vec<String>| format!("{label}=~{}", quoted(&batch.join("|")));
    batches.iter().map(matcher).collect()
}

/// The list of matchers that selects every series, in one query.
pub const ALL_SERIES: &[String] = &[String::new()];

/// A string in JSON is also a string in PromQL, with the same escapes.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_in_a_query() {
        assert_eq!(label_is("a", "\"} or x{\\\n"), r#"a="\"} or x{\\\n""#);
        assert_eq!(
            label_is_any("a", ["n.1", "[::1]|"]),
            [r#"a=~"\\[::1\\]\\||n\\.1""#]
        );
    }

    #[test]
    fn four_matchers_of_long_names_fit_in_a_query_and_lose_none() {
        let names = (0..2_000).map(|node| format!("node{node}.hpc.example.org:10306"));
        let names = Vec::from_iter(names);
        let matchers = label_is_any("instance", names.iter().map(String::as_str));
        assert!(matchers.iter().all(|matcher| 4 * matcher.len() < 15_000));
        assert_eq!(matchers.concat().matches(":10306").count(), names.len());
    }
}
