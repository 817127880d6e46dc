//! The one process that serves a spool, until that is empty.
//!
//! It asks about the waiting mails in *rounds*. Between two questions it looks after the outbox and
//! takes in more mails, so a long round holds up no mail that is ready.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::figures::{ASKING_INTERVAL, AskForJob, FiguresSoFar, JobQuestion, NoAnswer};
use super::notice::SlurmNotice;
use super::outbox::{MailOutbox, MailerSettings};
use super::spool::MailSpool;
use crate::model::Micros;
use crate::probe::clock;

const LISTING_INTERVAL: Duration = Duration::from_millis(200);
/// After this many questions that make no mail ready, a round asks only about mails that are due.
const MOST_FRUITLESS_QUESTIONS: usize = 20;

struct WaitingMail {
    name: String,
    notice: SlurmNotice,
    question: JobQuestion,
    deadline: Instant,
    times_asked: u32,
}

#[derive(Default)]
struct AskingRound {
    /// The next is at the end.
    left: Vec<WaitingMail>,
    /// When the history last polled Slurm, if an answer in this round has said so.
    polled: Option<f64>,
    fruitless: usize,
}

struct MailWorker<'a, A> {
    spool: &'a MailSpool,
    wait: Duration,
    ask: A,
    /// The files in the spool that have been read.
    known: HashSet<String>,
    waiting: Vec<WaitingMail>,
    round: AskingRound,
    outbox: MailOutbox<'a>,
    is_stopping: bool,
}

/// Returns at once if another worker has the spool. A mail waits at most `wait` for its figures.
/// `pause` sleeps, and fails when a signal asks for an end, at which no mail waits any longer.
pub fn deliver_spool(
    spool: &MailSpool,
    mailer: &MailerSettings,
    wait: Duration,
    ask: impl AskForJob,
    mut pause: impl FnMut(Micros) -> Result<()>,
) -> Result<()> {
    let mut worker = MailWorker {
        spool,
        wait,
        ask,
        known: HashSet::new(),
        waiting: Vec::new(),
        round: AskingRound::default(),
        outbox: MailOutbox::new(spool, mailer),
        is_stopping: false,
    };
    while let Some(lock) = spool.try_lock()? {
        spool.begin_work();
        worker.work(&mut pause);
        spool.end_work();
        drop(lock);
        // Whoever added a mail while the lock was held has started no worker for it.
        if spool.waiting().iter().all(|it| worker.known.contains(it)) {
            break;
        }
    }
    Ok(())
}

impl<A: AskForJob> MailWorker<'_, A> {
    fn work(&mut self, pause: &mut impl FnMut(Micros) -> Result<()>) {
        let (mut next_listing, mut next_round) = (Instant::now(), Instant::now());
        loop {
            if Instant::now() >= next_listing {
                self.take_in();
                next_listing = Instant::now() + LISTING_INTERVAL;
            }
            self.outbox.advance(self.is_stopping);
            if self.round.left.is_empty() && (self.is_stopping || Instant::now() >= next_round) {
                self.begin_round();
            }
            let milliseconds = if !self.round.left.is_empty() {
                self.ask_next();
                next_round = Instant::now() + ASKING_INTERVAL;
                0
            } else if self.outbox.is_sending() {
                5
            } else if self.waiting.is_empty() && self.outbox.is_empty() {
                return;
            } else {
                100
            };
            self.is_stopping |= pause(Micros::from_millis(milliseconds)).is_err();
        }
    }

    fn take_in(&mut self) {
        let names = self.spool.waiting();
        self.known.retain(|name| names.binary_search(name).is_ok());
        for name in names {
            if !self.known.insert(name.clone()) {
                continue;
            }
            match self.spool.read(&name) {
                Ok(notice) => self.take(name, notice),
                Err(error) => {
                    (self.spool).set_aside(&name, format_args!("it cannot be read: {error}"))
                }
            }
        }
    }

    fn take(&mut self, name: String, notice: SlurmNotice) {
        let Some(question) = notice.question() else {
            return self.outbox.add(name, notice, "");
        };
        let age = Duration::try_from_secs_f64(clock::now().wall.seconds() - notice.time);
        self.waiting.push(WaitingMail {
            name,
            notice,
            question,
            deadline: Instant::now() + self.wait.saturating_sub(age.unwrap_or_default()),
            times_asked: 0,
        });
    }

    /// Mails take turns, so that those whose figures never come do not keep the others waiting.
    fn begin_round(&mut self) {
        let mut left = std::mem::take(&mut self.waiting);
        left.sort_by_key(|mail| Reverse((mail.times_asked, mail.deadline)));
        self.round = AskingRound {
            left,
            ..AskingRound::default()
        };
    }

    /// Goes on through the round until it has asked one question.
    fn ask_next(&mut self) {
        while let Some(mail) = self.round.left.pop() {
            let is_due = self.is_stopping || Instant::now() >= mail.deadline;
            let polled = self.round.polled;
            let may_have_figures = polled.is_none() || mail.question.is_covered_by_poll(polled);
            if may_have_figures && (is_due || self.round.fruitless < MOST_FRUITLESS_QUESTIONS) {
                return self.ask_about(mail, is_due);
            }
            match is_due {
                true => self.send_plain(mail),
                false => self.waiting.push(mail),
            }
        }
    }

    fn ask_about(&mut self, mut mail: WaitingMail, is_due: bool) {
        let answer = match (self.ask)(&mail.question) {
            Ok(answer) => answer,
            Err(no_answer) => return self.stop_waiting(mail, &no_answer),
        };
        let polled = answer.as_ref().and_then(|job| job.polled_time);
        self.round.polled = polled.or(self.round.polled);
        match (mail.question.figures(answer), is_due) {
            (FiguresSoFar::Final(text), _) | (FiguresSoFar::Incomplete(text), true) => {
                self.outbox.add(mail.name, mail.notice, &text)
            }
            (FiguresSoFar::Missing, true) => self.send_plain(mail),
            (_, false) => {
                self.round.fruitless += 1;
                mail.times_asked += 1;
                self.waiting.push(mail);
            }
        }
    }

    fn stop_waiting(&mut self, mail: WaitingMail, no_answer: &NoAnswer) {
        self.spool
            .log(format_args!("sending without figures: {no_answer}"));
        let mut mails = vec![mail];
        if let NoAnswer::ForAnyJob(_) = no_answer {
            mails.extend(self.round.left.drain(..).rev());
            mails.append(&mut self.waiting);
        }
        mails.into_iter().for_each(|mail| self.send_plain(mail));
    }

    fn send_plain(&mut self, mail: WaitingMail) {
        let about_job = mail.question.without_figures();
        self.outbox.add(mail.name, mail.notice, &about_job);
    }
}
