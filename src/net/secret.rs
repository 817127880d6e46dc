//! Keeping a token or header out of messages. A server's error page may repeat the request.

/// An excerpt may end in the middle of a secret, so any run of so many of its bytes counts.
const TELLING_LENGTH: usize = 8;

/// Puts `[hidden]` in the place of the secret, of each of its words, and of any telling part.
pub fn hide(text: &str, secret: &str) -> String {
    let mut hidden = vec![false; text.len()];
    for word in secret.split_whitespace() {
        for part in word.as_bytes().windows(word.len().min(TELLING_LENGTH)) {
            let places = text.as_bytes().windows(part.len()).enumerate();
            for (at, _) in places.filter(|&(_, found)| found == part) {
                // A short one, such as a tenant's number, is in many words by chance.
                let end = at + part.len();
                let around =
                    [at.checked_sub(1), Some(end)].map(|place| text.as_bytes().get(place?));
                if part.len() == TELLING_LENGTH
                    || !around.into_iter().flatten().any(u8::is_ascii_alphanumeric)
                {
                    hidden[at..end].fill(true);
                }
            }
        }
    }
    let mut shown = String::new();
    for (at, character) in text.char_indices() {
        match hidden[at] {
            false => shown.push(character),
            true if at == 0 || !hidden[at - 1] => shown.push_str("[hidden]"),
            true => {}
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::hide;

    #[test]
    fn whole_and_cut_secrets_are_hidden() {
        let secret = "Bearer 0123456789abcdef";
        assert_eq!(hide("no 0123456789abcdef é", secret), "no [hidden] é");
        assert_eq!(hide("\"Bearer 012345678…", secret), "\"[hidden] [hidden]…");
        assert_eq!(hide("401 for 1", "1"), "401 for [hidden]");
    }
}
