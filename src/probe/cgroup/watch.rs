//! Being woken when a cgroup is made or removed (inotify), or when a task exits (pidfd).

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Weak};

use rustix::event::{Timespec, epoll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::model::{Limit, Limits};

/// The size of the kernel's own queue. The rest waits, so that a flood cannot stall a sample.
const MAX_EVENTS: usize = 16_384;
/// Stands for inotify in epoll, where every other token is a watch's number.
const INOTIFY: u64 = u64::MAX;

/// What has happened directly under one watched directory.
#[derive(Debug, Default)]
pub struct Changes {
    pub made: Vec<String>,
    pub removed: Vec<String>,
}

pub struct Watcher {
    /// Readable when there is news.
    bell: Arc<OwnedFd>,
    inotify: Option<Arc<OwnedFd>>,
    registered: HashMap<i32, Weak<Registration>>,
    changes: HashMap<i32, Changes>,
    /// Whether events were lost, so that everything must be listed again.
    pub overflowed: bool,
}

/// The kernel gives one number to all watches on a directory, so they share one registration.
pub type Watch = Arc<Registration>;

/// Removed when dropped: on older kernels a watch outlives its cgroup.
#[derive(Debug)]
pub struct Registration {
    number: i32,
    inotify: Arc<OwnedFd>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        // It fails if the kernel has removed the watch already.
        _ = inotify::remove_watch(&self.inotify, self.number);
    }
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        let bell = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        if let Some(inotify) = &inotify {
            let token = epoll::EventData::new_u64(INOTIFY);
            epoll::add(&bell, inotify, token, epoll::EventFlags::IN)?;
        }
        Ok(Self {
            bell,
            inotify: inotify.map(Arc::new),
            registered: HashMap::new(),
            changes: HashMap::new(),
            overflowed: false,
        })
    }

    pub fn bell(&self) -> Arc<OwnedFd> {
        self.bell.clone()
    }

    /// List the directory after this, not before: what was made in between would be missed.
    pub fn watch(&mut self, directory: &Path, limits: &mut Limits) -> Option<Watch> {
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let added = (self.inotify.clone().ok_or(Errno::NOSPC)).and_then(|inotify| {
            let number = inotify::add_watch(&inotify, directory, flags | WatchFlags::ONLYDIR)?;
            let known = self.registered.get(&number).and_then(Weak::upgrade);
            Ok(known.unwrap_or_else(|| self.register(Registration { number, inotify })))
        });
        if matches!(added, Err(Errno::NOSPC | Errno::NOMEM)) {
            limits.insert(Limit::Watches);
        }
        added.ok()
    }

    fn register(&mut self, registration: Registration) -> Watch {
        if self.registered.len() == self.registered.capacity() {
            self.registered.retain(|_, watch| watch.strong_count() > 0);
        }
        let watch = Arc::new(registration);
        self.registered.insert(watch.number, Arc::downgrade(&watch));
        watch
    }

    /// Counts a process's exit as a change under `watch`, while the descriptor is kept.
    pub fn watch_exit(&self, pid: u32, watch: &Watch) -> Option<OwnedFd> {
        let pid = Pid::from_raw(pid.try_into().ok()?)?;
        let process = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        let token = epoll::EventData::new_u64(watch.number.try_into().ok()?);
        let once = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
        epoll::add(&self.bell, &process, token, once).ok()?;
        Some(process)
    }

    /// Collects the news. What was not taken since the last call was for watches that have gone.
    pub fn listen(&mut self) {
        self.changes.clear();
        self.overflowed = false;
        let mut ready = [MaybeUninit::uninit(); 256];
        let Ok((ready, _)) = epoll::wait(&self.bell, &mut ready, Some(&Timespec::default())) else {
            return;
        };
        for event in ready.iter() {
            match i32::try_from(event.data.u64()) {
                Ok(number) => _ = self.changes.entry(number).or_default(),
                Err(_) => self.read_inotify(),
            }
        }
    }

    fn read_inotify(&mut self) {
        let Some(inotify) = &self.inotify else {
            return;
        };
        let mut buffer = [MaybeUninit::uninit(); 4_096];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let mut count = 0;
        while count < MAX_EVENTS || !reader.is_buffer_empty() {
            let Ok(event) = reader.next() else {
                return;
            };
            count += 1;
            let flags = event.events();
            self.overflowed |= flags.contains(ReadFlags::QUEUE_OVERFLOW);
            let name = event.file_name().and_then(|name| name.to_str().ok());
            if let Some(name) = name.filter(|_| flags.contains(ReadFlags::ISDIR)) {
                let changes = self.changes.entry(event.wd()).or_default();
                if flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
                    changes.made.push(name.into());
                } else {
                    changes.removed.push(name.into());
                }
            }
        }
    }

    pub fn has_news(&self, watch: Option<&Watch>) -> bool {
        watch.is_some_and(|watch| self.changes.contains_key(&watch.number))
    }

    pub fn take(&mut self, watch: Option<&Watch>) -> Option<Changes> {
        self.changes.remove(&watch?.number)
    }
}
