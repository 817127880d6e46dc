//! Parses the values of flags and variables. Each error says what to give instead.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use crate::model::{Domain, Micros, Microwatts};
use crate::slurm::JobLabels;

pub fn duration(text: &str) -> Result<Micros, String> {
    let parsed = humantime::parse_duration(text.trim());
    let parsed = parsed.map_err(|_| "give a number and a unit, such as 250ms, 10s or 5m")?;
    Ok(parsed.into())
}

/// Parses a duration from `least` to `most`. `why` is appended to the error for one outside them.
pub fn duration_within(
    text: &str,
    least: Micros,
    most: Micros,
    why: &str,
) -> Result<Micros, String> {
    let shown = |limit: Micros| humantime::format_duration(Duration::from(limit));
    match duration(text)? {
        time if (least..=most).contains(&time) => Ok(time),
        _ => Err(format!(
            "it must be from {} to {}{why}",
            shown(least),
            shown(most)
        )),
    }
}

/// Parses a duration from 100ms to 5m, such as a timeout or the time between polls.
pub fn request_time(text: &str) -> Result<Micros, String> {
    duration_within(text, Micros::from_millis(100), Micros::from_secs(300), "")
}

/// The name and value of each variable that jobwatt reads, in the text of a systemd environment
/// file. They come in the file's order, so that a later value can replace an earlier one.
pub fn settings(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(['\r', '\n']).filter_map(|line| {
        let (name, value) = line.split_once('=')?;
        let (name, value) = (name.trim(), value.trim());
        let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
        let is_ours =
            name.starts_with("JOBWATT_") || name.starts_with("OTEL_") || name == "SLURM_CONF";
        (is_ours && !line.contains('\0'))
            .then(|| (name, unquoted('"').or(unquoted('\'')).unwrap_or(value)))
    })
}

/// Parses `--records.max-size` or `--journal.max-size` into bytes.
pub fn disk_space(text: &str) -> Result<u64, String> {
    // `parse_size` overflows on a number of twenty digits.
    let short = Some(text.trim()).filter(|text| text.len() < 20);
    match short.and_then(|text| parse_size::parse_size(text).ok()) {
        Some(size @ (0 | 16_384..)) => Ok(size),
        Some(_) => Err("it must be at least 16KiB, or 0 to keep nothing".into()),
        None => Err("give a size such as 16MiB, or 0 to keep nothing".into()),
    }
}

/// Parses the name of a node, cluster or user. Its length and characters are limited because it may
/// become a label, a page title or a field of each saved job.
pub fn name(text: &str) -> Result<String, String> {
    match text.trim() {
        text if text.len() > 255 => Err("a name has at most 255 bytes".into()),
        text if text.contains(char::is_control) => Err("a name has no control characters".into()),
        text => Ok(text.into()),
    }
}

/// Parses `--slurm.job-labels`. It says which facts about each job `jobwatt cluster`, which polls
/// Slurm, publishes as labels. `None`, for the word `none`, means that it publishes no jobs.
pub fn job_labels(text: &str) -> Result<Option<JobLabels>, String> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let mut labels = JobLabels::default();
    for word in text.split([',', ' ']).filter(|word| !word.is_empty()) {
        *match word.to_ascii_lowercase().as_str() {
            "user" => &mut labels.user,
            "account" => &mut labels.account,
            "partition" => &mut labels.partition,
            "array" => &mut labels.array,
            "name" => &mut labels.name,
            _ => {
                return Err(
                    "give some of user, account, partition, array and name, or just none".into(),
                );
            }
        } = true;
    }
    Ok(Some(labels))
}

/// One value of `--web.listen-address`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenAddress {
    /// `None` means every interface.
    host: Option<String>,
    port: u16,
}

impl ListenAddress {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parts = text.trim().rsplit_once(':').and_then(|(host, port)| {
            let bracketed = host
                .strip_prefix('[')
                .and_then(|host| host.strip_suffix(']'));
            let host = bracketed.or(Some(host).filter(|host| !host.contains([':', '[', '/'])))?;
            Some((host, port.parse().ok()?))
        });
        let (host, port) =
            parts.ok_or("give :PORT, HOST:PORT or [IPV6]:PORT, with a port up to 65535")?;
        let host = (!host.is_empty()).then(|| host.into());
        Ok(Self { host, port })
    }

    /// Like [`Self::parse`], but gives `None` for the word `none`.
    pub fn or_none(text: &str) -> Result<Option<Self>, String> {
        match text.trim().eq_ignore_ascii_case("none") {
            true => Ok(None),
            false => Self::parse(text).map(Some),
        }
    }

    /// The `HOST:PORT` at which a client on this machine reaches this address.
    pub fn for_local_client(&self) -> String {
        let is_specific = |host: &&str| !matches!(*host, "0.0.0.0" | "::");
        let host = self
            .host
            .as_deref()
            .filter(is_specific)
            .unwrap_or("localhost");
        let (host, port) = (Some(host.into()), self.port);
        Self { host, port }.to_string()
    }

    /// The socket addresses to try to bind, in order. IPv6's wildcard accepts IPv4 too, but a node
    /// may have no IPv6.
    pub fn candidates(&self) -> std::io::Result<Vec<SocketAddr>> {
        Ok(match &self.host {
            Some(host) => (host.as_str(), self.port).to_socket_addrs()?.collect(),
            None => vec![
                (Ipv6Addr::UNSPECIFIED, self.port).into(),
                (Ipv4Addr::UNSPECIFIED, self.port).into(),
            ],
        })
    }
}

impl std::fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.host.as_deref().unwrap_or_default() {
            host if host.contains(':') => write!(f, "[{host}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

/// One value of `--power.idle`: the idle watts of each socket on the nodes that have one CPU model.
/// It is written `[MODEL:]package=WATTS,dram=WATTS`, and either of the two RAPL domains may be left
/// out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdleRule {
    /// Text that the CPU model must contain, as [`normalized_model`] gives it. If empty, every
    /// model matches.
    model: String,
    /// The idle power of a package and of its DRAM, where the rule gives it.
    power: [Option<Microwatts>; 2],
}

impl IdleRule {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (model, settings) = text.rsplit_once(':').unwrap_or(("", text));
        if model.contains('=') {
            return Err("separate the rules for different CPU models with a semicolon".into());
        }
        let mut rule = Self {
            model: normalized_model(model),
            power: [None; 2],
        };
        for setting in settings
            .split(',')
            .filter(|setting| !setting.trim().is_empty())
        {
            let (name, watts) = (setting.split_once('='))
                .ok_or("give watts for each package, such as package=40,dram=5.5")?;
            let is_named = |domain: &Domain| domain.name().eq_ignore_ascii_case(name.trim());
            let index = (Domain::ATTRIBUTED.iter().position(is_named)).ok_or_else(|| {
                format!("the domains are package and dram, not {:?}", name.trim())
            })?;
            let watts = watts
                .trim()
                .trim_end_matches(['W', 'w'])
                .trim()
                .parse::<f64>()
                .ok();
            let watts = (watts.filter(|watts| (0.0..=2_000.0).contains(watts)))
                .ok_or_else(|| format!("{} needs watts from 0 to 2000", name.trim()))?;
            if rule.power[index]
                .replace(Microwatts((watts * 1e6).round() as u64))
                .is_some()
            {
                return Err(format!("{} is given twice", name.trim()));
            }
        }
        Ok(rule)
    }

    /// The idle power of a package and of its DRAM on this CPU model. For each, the matching rule
    /// with the longest model text wins, and the last rule wins a tie.
    pub fn resolve(rules: &[Self], cpu_model: &str) -> [Option<Microwatts>; 2] {
        let cpu_model = normalized_model(cpu_model);
        std::array::from_fn(|domain| {
            let fitting = rules.iter().filter(|rule| cpu_model.contains(&rule.model));
            let giving = fitting.filter(|rule| rule.power[domain].is_some());
            giving.max_by_key(|rule| rule.model.len())?.power[domain]
        })
    }
}

/// A CPU model in lower case, without trade marks and extra spaces, so that `Xeon Gold` matches
/// `Xeon(R) Gold`.
fn normalized_model(model: &str) -> String {
    let model = model
        .to_lowercase()
        .replace("(r)", " ")
        .replace("(tm)", " ");
    model.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_idle_rule_that_names_the_model_wins() {
        let rules = [
            "EPYC 7763:package=90",
            "package=40, DRAM=5.5W",
            "Xeon Gold:dram=9",
        ];
        let rules = rules.map(|rule| IdleRule::parse(rule).unwrap());
        let watts = |model| IdleRule::resolve(&rules, model).map(|p| p.unwrap().watts());
        assert_eq!(watts("AMD EPYC 7763 64-Core Processor"), [90.0, 5.5]);
        assert_eq!(watts("Intel(R) Xeon(R) Gold 6148"), [40.0, 9.0]);
        assert_eq!(watts("another"), [40.0, 5.5]);
    }

    #[test]
    fn wrong_idle_rules_are_refused() {
        for text in [
            "40",
            "core=3",
            "package=-1",
            "package=NaN",
            "package=40,5",
            "dram=1,dram=2",
            "package=40,EPYC:package=90",
        ] {
            assert!(IdleRule::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn listen_addresses() {
        for text in [":10306", "127.0.0.1:1", "[::1]:10306", "localhost:80"] {
            assert_eq!(ListenAddress::parse(text).unwrap().to_string(), text);
        }
        for text in ["10306", "::1", ":65536", "http://host:1", "host:"] {
            assert!(ListenAddress::parse(text).is_err(), "{text}");
        }
    }
}
