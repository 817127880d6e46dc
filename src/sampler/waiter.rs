//! The sampling thread's sleep, which ends at a deadline or when there is something to do.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::sampled_node::SampledNode;
use crate::model::Micros;
use crate::probe::clock;

/// If there are several, the first in this order is reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WakeReason {
    StopRequested,
    /// Each is reported once.
    GpuProcessStarted,
    CgroupChanged,
    Timeout,
    /// Unlike `poll`, `epoll_wait` ends when the process goes on after being stopped or frozen.
    Interrupted,
}

/// A descriptor's epoll token is its reason's index here.
const REASONS: [WakeReason; 4] = [
    WakeReason::StopRequested,
    WakeReason::GpuProcessStarted,
    WakeReason::CgroupChanged,
    WakeReason::Timeout,
];

pub struct Waiter {
    epoll: OwnedFd,
    /// The kernel lets a plain timeout run over by up to 0.5% for a niced process, which would take
    /// the nodes out of step.
    timer: OwnedFd,
    /// An eventfd that becomes readable, and stays so, once a stop has been requested.
    stop: OwnedFd,
}

impl Waiter {
    pub fn new(node: &dyn SampledNode) -> io::Result<Self> {
        let waiter = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            timer: timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?,
            stop: eventfd(0, EventfdFlags::CLOEXEC)?,
        };
        let (level, edge) = (
            epoll::EventFlags::IN,
            epoll::EventFlags::IN | epoll::EventFlags::ET,
        );
        let descriptors = [
            (Some(waiter.stop.as_fd()), level),
            (node.gpu_process_fd(), edge),
            (node.change_fd(), level),
            (Some(waiter.timer.as_fd()), level),
        ];
        for (token, (descriptor, flags)) in (0..).zip(descriptors) {
            if let Some(descriptor) = descriptor {
                let token = epoll::EventData::new_u64(token);
                epoll::add(&waiter.epoll, descriptor, token, flags)?;
            }
        }
        Ok(waiter)
    }

    pub fn request_stop(&self) {
        _ = rustix::io::write(&self.stop, &1_u64.to_ne_bytes());
    }

    /// Sleeps until `end`, a time since boot, unless a stop is requested.
    pub fn pause_until(&self, end: Micros) {
        let time = end - clock::since_boot();
        if !time.is_zero() {
            // An error means that a signal ended the sleep early, which is harmless.
            _ = poll(
                &mut [PollFd::new(&self.stop, PollFlags::IN)],
                Some(&timespec(time)),
            );
        }
    }

    /// `deadline` is a time since boot.
    pub fn wait_until(&self, deadline: Micros) -> WakeReason {
        let timer = Itimerspec {
            it_interval: Timespec::default(),
            // A time of 0 would stop the timer.
            it_value: timespec(deadline.max(Micros(1))),
        };
        // The call fails only for an invalid descriptor or time.
        _ = timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &timer);
        let mut events = [MaybeUninit::uninit(); REASONS.len()];
        let ready = epoll::wait(&self.epoll, &mut events, None).map(|(ready, _)| ready);
        let reasons = (ready.iter().flat_map(|ready| ready.iter()))
            .map(|event| REASONS[event.data.u64() as usize]);
        reasons.min().unwrap_or(WakeReason::Interrupted)
    }
}

fn timespec(time: Micros) -> Timespec {
    Timespec::try_from(Duration::from(time)).unwrap_or_default()
}
