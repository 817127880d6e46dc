//! Checking passwords. A bcrypt check takes a tenth of a second, so as few are made as can be,
//! one at a time, and a client that is known to be right never waits for one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;
use ring::hmac;
use ring::rand::SystemRandom;
use tokio::sync::Mutex as Queue;

/// bcrypt ignores the rest.
const MAX_PASSWORD: usize = 72;
/// More than can arrive between two scrapes. 256 KiB.
const REMEMBERED_ATTEMPTS: usize = 1 << 16;
const IS_WRONG: u32 = 1;

pub struct Credentials {
    pub user: String,
    password: Vec<u8>,
}

impl Credentials {
    /// From an `Authorization` header.
    pub fn parse(header: &HeaderValue) -> Option<Self> {
        let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
        let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
        let (user, rest) = pair.split_at(memchr::memchr(b':', &pair)?);
        let password = Vec::from_iter(rest[1..].iter().copied().take(MAX_PASSWORD));
        let user = String::from_utf8(user.into()).ok()?;
        // With a NUL in it, a second password could fit the same hash.
        (scheme.eq_ignore_ascii_case("basic") && !password.contains(&0))
            .then_some(Self { user, password })
    }
}

pub struct Passwords {
    /// With a secret key, neither a digest nor the time to compare one says anything.
    key: hmac::Key,
    memory: Mutex<Memory>,
    checker: Arc<Queue<()>>,
}

#[derive(Default)]
struct Memory {
    /// For each hash, the digest of its password, once somebody has given it.
    right: BTreeMap<String, hmac::Tag>,
    /// A fingerprint of each, with [`IS_WRONG`] set once it has been checked.
    attempts: Vec<u32>,
}

impl Memory {
    /// The attempt's place, and its fingerprint.
    fn place(&mut self, digest: &hmac::Tag) -> (&mut u32, u32) {
        self.attempts.resize(REMEMBERED_ATTEMPTS, 0);
        let (words, _) = digest.as_ref().as_chunks();
        let [index, fingerprint] = [0, 1].map(|word| u32::from_ne_bytes(words[word]));
        (
            &mut self.attempts[index as usize % REMEMBERED_ATTEMPTS],
            fingerprint & !IS_WRONG,
        )
    }

    fn verdict(&mut self, hash: &str, digest: &hmac::Tag) -> Option<bool> {
        if let Some(right) = self.right.get(hash) {
            return Some(right.as_ref() == digest.as_ref());
        }
        let (place, fingerprint) = self.place(digest);
        (*place == fingerprint | IS_WRONG).then_some(false)
    }

    fn is_repeated(&mut self, digest: &hmac::Tag) -> bool {
        let (place, fingerprint) = self.place(digest);
        std::mem::replace(place, fingerprint) == fingerprint
    }

    fn note(&mut self, hash: String, digest: hmac::Tag, is_right: bool) {
        if is_right {
            self.right.insert(hash, digest);
        } else {
            let (place, fingerprint) = self.place(&digest);
            *place = fingerprint | IS_WRONG;
        }
    }
}

impl Passwords {
    pub fn new() -> Arc<Self> {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new());
        Arc::new(Self {
            key: key.expect("the kernel has random numbers"),
            memory: Mutex::default(),
            checker: Arc::default(),
        })
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `lanes` are the queues of the client's address, and `begin` is called as a slow check begins.
    pub async fn fits(
        self: &Arc<Self>,
        given: Credentials,
        hash: &str,
        lanes: &[Queue<()>; 2],
        begin: impl FnOnce(),
    ) -> bool {
        let digest = hmac::sign(&self.key, &[hash.as_bytes(), &given.password].concat());
        if let Some(verdict) = self.memory().verdict(hash, &digest) {
            return verdict;
        }
        // A scraper that was crowded out comes back with the same password, and a guesser does not.
        let is_repeated = self.memory().is_repeated(&digest);
        let _place = lanes[usize::from(is_repeated)].lock().await;
        let turn = self.checker.clone().lock_owned().await;
        if let Some(verdict) = self.memory().verdict(hash, &digest) {
            return verdict;
        }
        begin();
        let (passwords, hash) = (self.clone(), hash.to_owned());
        // It keeps its turn, and is remembered, even if the connection closes meanwhile.
        let check = tokio::task::spawn_blocking(move || {
            let is_right = bcrypt::verify(&given.password, &hash).unwrap_or(false);
            passwords.memory().note(hash, digest, is_right);
            drop(turn);
            is_right
        });
        check.await.unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    fn given(password: &str) -> Credentials {
        Credentials {
            user: "prometheus".into(),
            password: password.into(),
        }
    }

    #[tokio::test]
    async fn each_password_is_checked_once_and_none_after_the_right_one() {
        let (passwords, hash, lanes) = (
            Passwords::new(),
            bcrypt::hash("right", 4).unwrap(),
            <[Queue<()>; 2]>::default(),
        );
        let mut checked = Vec::new();
        for password in [
            "wrong", "wrong", "other", "right", "right", "third", "wrong",
        ] {
            let fits = passwords.fits(given(password), &hash, &lanes, || checked.push(password));
            assert_eq!(fits.await, password == "right");
        }
        assert_eq!(checked, ["wrong", "other", "right"]);
        let changed = bcrypt::hash("new", 4).unwrap();
        assert!(
            !passwords
                .fits(given("right"), &changed, &lanes, || {})
                .await
        );
    }

    #[tokio::test]
    async fn a_second_try_passes_the_guesses_of_its_own_address() {
        let (passwords, hash, lanes) = (
            Passwords::new(),
            bcrypt::hash("right", 4).unwrap(),
            <[Queue<()>; 2]>::default(),
        );
        let _guesser = lanes[0].lock().await;
        for passes in [false, true] {
            let mut began = false;
            let attempt = passwords.fits(given("right"), &hash, &lanes, || began = true);
            _ = pin!(attempt).poll(&mut Context::from_waker(Waker::noop()));
            assert_eq!(began, passes);
        }
    }
}
