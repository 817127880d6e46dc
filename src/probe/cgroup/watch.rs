//! Tells when a cgroup is made or removed (by inotify), and when a task exits (by pidfd).
//!
//! Both are behind one epoll descriptor, on which jobwatt's sampling thread sleeps between its
//! periodic samples. Each time that it reads the cgroups, the events are collected first, and the
//! code that holds a directory's watch then takes that directory's events.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Weak};

use rustix::event::{Timespec, epoll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::{Errno, ioctl_fionread};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::model::{Limit, Limits};

/// The most events that one read collects, which is the size of the kernel's own queue. Later
/// events wait, so that a flood cannot stall a sample.
const MAX_EVENTS: usize = 16_384;
/// The epoll token of the inotify descriptor. Every other token is the id of the watch under which
/// a task's exit is reported.
const INOTIFY: u64 = u64::MAX;

/// The names of the subdirectories that were made and removed in one watched directory.
#[derive(Debug, Default)]
pub struct DirectoryChanges {
    pub made: Vec<String>,
    pub removed: Vec<String>,
}

pub struct DirectoryWatcher {
    /// The epoll descriptor, which is readable when there are events to collect.
    change_fd: Arc<OwnedFd>,
    /// `None` if the limit on inotify instances was reached.
    inotify: Option<Arc<OwnedFd>>,
    /// By inotify's watch id.
    registered: HashMap<i32, Weak<InotifyWatch>>,
    /// The events that have been collected and not taken, by watch id.
    changes: HashMap<i32, DirectoryChanges>,
    /// Whether events were lost, so that everything must be listed again.
    pub overflowed: bool,
}

/// The kernel gives the same id to all watches on a directory, so they are shared, and the last one
/// to be dropped removes it.
pub type DirectoryWatch = Arc<InotifyWatch>;

/// The watch is removed from the kernel when this is dropped, because on older kernels a watch
/// outlives its cgroup.
#[derive(Debug)]
pub struct InotifyWatch {
    watch_id: i32,
    inotify: Arc<OwnedFd>,
}

impl Drop for InotifyWatch {
    fn drop(&mut self) {
        // It fails if the kernel has removed the watch already.
        _ = inotify::remove_watch(&self.inotify, self.watch_id);
    }
}

impl DirectoryWatcher {
    pub fn new() -> io::Result<Self> {
        let change_fd = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        if let Some(inotify) = &inotify {
            let token = epoll::EventData::new_u64(INOTIFY);
            epoll::add(&change_fd, inotify, token, epoll::EventFlags::IN)?;
        }
        Ok(Self {
            change_fd,
            inotify: inotify.map(Arc::new),
            registered: HashMap::new(),
            changes: HashMap::new(),
            overflowed: false,
        })
    }

    pub fn change_fd(&self) -> Arc<OwnedFd> {
        self.change_fd.clone()
    }

    /// Returns `None` if the directory cannot be watched, and notes in `limits` if the kernel's
    /// limit on watches was the cause. List the directory after this call, or a cgroup that is made
    /// in between would be missed.
    pub fn watch(&mut self, directory: &Path, limits: &mut Limits) -> Option<DirectoryWatch> {
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let added = (self.inotify.clone().ok_or(Errno::NOSPC)).and_then(|inotify| {
            let watch_id = inotify::add_watch(&inotify, directory, flags | WatchFlags::ONLYDIR)?;
            let known = self.registered.get(&watch_id).and_then(Weak::upgrade);
            Ok(known.unwrap_or_else(|| self.register(InotifyWatch { watch_id, inotify })))
        });
        if matches!(added, Err(Errno::NOSPC | Errno::NOMEM)) {
            limits.insert(Limit::Watches);
        }
        added.ok()
    }

    fn register(&mut self, watch: InotifyWatch) -> DirectoryWatch {
        // Entries of dropped watches are cleared only when the map would otherwise grow.
        if self.registered.len() == self.registered.capacity() {
            self.registered.retain(|_, watch| watch.strong_count() > 0);
        }
        let watch = Arc::new(watch);
        self.registered
            .insert(watch.watch_id, Arc::downgrade(&watch));
        watch
    }

    /// Reports a process's exit as a change under `watch`, for as long as the returned pidfd is
    /// kept.
    pub fn watch_exit(&self, pid: u32, watch: &DirectoryWatch) -> Option<OwnedFd> {
        let pid = Pid::from_raw(pid.try_into().ok()?)?;
        let process = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        let token = epoll::EventData::new_u64(watch.watch_id.try_into().ok()?);
        let once = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
        epoll::add(&self.change_fd, &process, token, once).ok()?;
        Some(process)
    }

    /// Collects the events since the last call. Older events that were never taken are dropped,
    /// because their watches have gone.
    pub fn collect_changes(&mut self) {
        self.changes.clear();
        self.overflowed = false;
        let mut ready = [MaybeUninit::uninit(); 256];
        let Ok((ready, _)) = epoll::wait(&self.change_fd, &mut ready, Some(&Timespec::default()))
        else {
            return;
        };
        for event in ready.iter() {
            match i32::try_from(event.data.u64()) {
                // A task has exited. An empty entry is enough to mark its watch as changed.
                Ok(watch_id) => _ = self.changes.entry(watch_id).or_default(),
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

    /// Whether a cgroup has been made or removed since the events were last collected.
    pub fn has_waiting_events(&self) -> bool {
        let has_bytes = |inotify| ioctl_fionread(inotify).is_ok_and(|bytes| bytes > 0);
        self.inotify.as_ref().is_some_and(has_bytes)
    }

    pub fn has_changes(&self, watch: Option<&DirectoryWatch>) -> bool {
        watch.is_some_and(|watch| self.changes.contains_key(&watch.watch_id))
    }

    pub fn take_changes(&mut self, watch: Option<&DirectoryWatch>) -> Option<DirectoryChanges> {
        self.changes.remove(&watch?.watch_id)
    }
}
