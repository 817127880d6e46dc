//! The node's power from its BMC, by DCMI's Get Power Reading. No other command is ever sent.

mod syscall;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::{Answer, Meters};
use crate::model::{DeviceReading, Metered, Microwatts, Problem, platform};

const GROUP_EXTENSION: u8 = 0x2c;
const GET_POWER_READING: u8 = 0x02;
const DCMI: u8 = 0xdc;
/// The system's power statistics.
const REQUEST: [u8; 4] = [DCMI, 0x01, 0x00, 0x00];
const IS_MEASURING: u8 = 0x40;
/// A little more than the driver's own, which it answers with a completion code.
const TIMEOUT: Duration = Duration::from_secs(7);

const UNSUPPORTED: &str =
    "Check with `ipmitool dcmi power reading`. If the BMC has no DCMI, leave out --platform.ipmi.";
const UNWELL: &str = "Its energy is unknown meanwhile. If that lasts, reset the BMC.";

/// From the completion code on.
pub fn parse_reply(reply: &[u8]) -> Result<Microwatts, Problem> {
    match *reply {
        [code @ (0xc1 | 0xc2 | 0xc9 | 0xcc | 0xd4 | 0xd5), ..] => Err(Problem::new(
            format_args!("the BMC refuses DCMI's power reading, with completion code {code:#04x}"),
            UNSUPPORTED,
        )),
        [code @ 1..=0xff, ..] => Err(Problem::new(
            format_args!("the BMC is busy or does not answer, with completion code {code:#04x}"),
            UNWELL,
        )),
        [0, DCMI, low, high, ..] if reply.len() > 18 => match reply[18] & IS_MEASURING {
            0 => Err(Problem::new(
                "the BMC is not measuring power",
                "Turn on power monitoring in its settings.",
            )),
            _ => Ok(Microwatts::from_watts(
                u16::from_le_bytes([low, high]).into(),
            )),
        },
        _ => Err(Problem::new(
            format_args!("the BMC's reply {reply:02x?} is no power reading"),
            UNSUPPORTED,
        )),
    }
}

pub struct Dcmi {
    path: PathBuf,
    device: Option<File>,
    last_id: u16,
}

impl Dcmi {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            device: None,
            last_id: 0,
        }
    }

    /// After an error the device is opened afresh, which drops any reply that comes late.
    fn exchange(&mut self) -> io::Result<Vec<u8>> {
        // The driver takes commands on a descriptor that is only for reading, which needs fewer rights.
        let device = self
            .device
            .take()
            .map_or_else(|| File::open(&self.path), Ok)?;
        self.last_id = self.last_id.wrapping_add(1);
        syscall::send(
            &device,
            self.last_id,
            (GROUP_EXTENSION, GET_POWER_READING),
            REQUEST,
        )?;
        let began = Instant::now();
        while let Some(left) = TIMEOUT.checked_sub(began.elapsed()) {
            _ = poll(
                &mut [PollFd::new(&device, PollFlags::IN)],
                Timespec::try_from(left).ok().as_ref(),
            );
            match syscall::receive(&device, self.last_id) {
                Ok(Some(reply)) => {
                    self.device = Some(device);
                    return Ok(reply);
                }
                Ok(None) | Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    fn explain(&self, error: &io::Error) -> Problem {
        let remedy = match Errno::from_io_error(error) {
            Some(Errno::NOENT) => {
                "If this node has a BMC, load the modules ipmi_si and ipmi_devintf."
            }
            Some(Errno::ACCESS | Errno::PERM) => {
                "Run jobwatt with CAP_DAC_READ_SEARCH, and give its service DeviceAllow=/dev/ipmi0 r."
            }
            Some(Errno::NOTTY | Errno::INVAL) => {
                "Give --platform.ipmi an IPMI device, such as /dev/ipmi0."
            }
            _ => UNWELL,
        };
        Problem::new(
            format_args!("cannot ask the BMC through {:?}: {error}", self.path),
            remedy,
        )
    }
}

impl Meters for Dcmi {
    fn read(&mut self, answer: &mut Answer) {
        let reply = self.exchange();
        answer.is_absent = reply
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        let power = reply
            .map_err(|error| self.explain(&error))
            .and_then(|reply| parse_reply(&reply));
        let power = power.map_err(|problem| answer.report(problem)).ok();
        if !answer.is_absent {
            answer.readings.push(DeviceReading::of_node(
                platform::IPMI,
                answer.now(),
                power.map(Metered::Power),
            ));
        }
    }
}
