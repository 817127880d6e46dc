//! One source's thread. A BMC or a driver can take seconds to answer, or never do so.

use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use super::screen::Screen;
use super::{Answer, Meters};
use crate::model::{DeviceReading, Limits, Micros, Problem, Source, Status};
use crate::probe::guard::hang;

/// A driver takes a while to open, and a restart should close the jobs that ended with their GPUs' energy.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);
const HUNG_AFTER: Micros = Micros::from_secs(10);
/// Asking a BMC keeps a kernel thread polling.
const BMC_INTERVAL: Micros = Micros::from_secs(5);

pub struct Feed {
    pub source: Source,
    questions: SyncSender<Answer>,
    answers: Receiver<(Answer, Duration)>,
    due: Micros,
    /// Since when a question has been open.
    waiting: Option<Micros>,
    /// When this sample asked.
    asked: Option<Instant>,
    /// How long the last answer took.
    took: Option<Duration>,
    unread: Option<Answer>,
    screen: Screen,
    status: Status,
}

impl Feed {
    pub fn start(source: Source, mut meters: Box<dyn Meters>) -> io::Result<Self> {
        let (questions, inbox) = mpsc::sync_channel::<Answer>(1);
        let (outbox, answers) = mpsc::sync_channel(1);
        thread::Builder::new()
            .name(source.name().into())
            .spawn(move || {
                for mut answer in inbox {
                    meters.read(&mut answer);
                    let took = answer.asked.1.elapsed();
                    _ = outbox.send((answer, took));
                }
            })?;
        let silent = Problem::new(
            "it has not answered yet",
            "If that lasts, look in the kernel log for a stuck driver.",
        );
        Ok(Self {
            source,
            questions,
            answers,
            due: Micros::ZERO,
            waiting: None,
            asked: None,
            took: None,
            unread: None,
            screen: Screen::default(),
            status: Status::present(source, "none", Some(silent)),
        })
    }

    fn receive(&mut self, wait: Duration) {
        if let Ok((answer, took)) = self.answers.recv_timeout(wait) {
            (self.unread, self.took, self.waiting) = (Some(answer), Some(took), None);
        }
    }

    pub fn ask(&mut self, now: Micros) {
        self.receive(Duration::ZERO);
        if self.waiting.is_none()
            && now >= self.due
            && self.questions.send(Answer::new(now)).is_ok()
        {
            (self.waiting, self.asked) = (Some(now), Some(Instant::now()));
            if self.source == Source::Ipmi {
                self.due = now + BMC_INTERVAL;
            }
        }
    }

    /// One that was late last time is not waited for.
    pub fn collect(&mut self, patience: Duration, limits: &mut Limits) -> Vec<DeviceReading> {
        let patience = match self.took {
            None => patience.max(FIRST_PATIENCE),
            Some(took) if took > patience => Duration::ZERO,
            Some(_) => patience,
        };
        let left = self
            .asked
            .take()
            .map(|asked| patience.saturating_sub(asked.elapsed()));
        self.receive(left.unwrap_or_default());
        let Some(mut answer) = self.unread.take() else {
            return Vec::new();
        };
        self.screen.apply(&mut answer);
        limits.extend(answer.limits);
        self.status = match (answer.problem, answer.is_absent) {
            (Some(why), true) => Status::absent(self.source, why),
            (problem, _) => Status::present(self.source, self.screen.method(), problem),
        };
        answer.readings
    }

    pub fn status(&self, now: Micros) -> Status {
        match self.waiting.is_some_and(|since| now - since >= HUNG_AFTER) {
            true => Status::present(self.source, self.status.method, Some(hang("reading it"))),
            false => self.status.clone(),
        }
    }
}
