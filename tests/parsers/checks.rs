//! What must hold for each parser on any text. The fuzz targets and the seeded tests share these.

use jobwatt::internals::cgroup::{Stat, parse};
use jobwatt::internals::clock::UserHz;
use jobwatt::internals::conf_file::syntax::{self, Statement};
use jobwatt::internals::machine::Processor;
use jobwatt::internals::otlp::settings::{self, Endpoint, Protocol};
use jobwatt::internals::server::passwords::Credentials;
use jobwatt::internals::state::State;
use jobwatt::internals::values::{self, IdleRule, ListenAddress};
use jobwatt::internals::web_config::WebConfig;
use jobwatt::internals::{
    Config, CpuSet, Hardware, JobId, Ledger, MAX_CPUS, Micros, NodeNames, RestUrl, Series, SimNode,
    UnixMicros, audit, cpu, energy, exposition, frequency, job, parse as listing, perf, prometheus,
    record, response, token,
};

pub fn sacct_table(text: &str) {
    let (mut found, lines) = (0, text.split(['\r', '\n']).count() as u64);
    let outcome = audit::run(text.as_bytes(), 20_000.0, |finding| {
        assert!(finding.line <= lines && finding.value >= 0.0 && !finding.job_id.contains('\x1b'));
        assert!(finding.right_value.is_none_or(f64::is_finite));
        found += 1;
        Ok(())
    });
    if let Ok(summary) = outcome {
        assert!(summary.rows as u64 <= lines);
        assert_eq!(summary.causes.values().sum::<usize>(), found);
    }
}

/// What `jobwatt job` reads.
pub fn published_figures(text: &str) {
    let is_sound = |series: &Series| series.value().is_finite() && !series.samples.is_empty();
    if let Some(Ok((series, _))) = prometheus::parse(text.as_bytes()) {
        assert!(series.iter().all(is_sound));
    }
    for facts in job::from_exporter::jobs(&exposition::Scrape::parse(text), "", 0.0).into_values() {
        let shown = job::text::job(&job::Summary::new(facts, &Default::default()));
        assert!(!shown.contains(['\r', '\0']));
    }
    assert!(record::read(text.as_bytes()).is_err() || record::identity(text.as_bytes()).is_some());
}

pub fn web_settings(text: &str) {
    let mut unreadable = |_: &std::path::Path| Err(std::io::Error::other("no file").into());
    match WebConfig::parse(text, &mut unreadable) {
        Ok(config) => {
            assert!(config.users.values().all(|hash| hash.len() == 60));
            assert!(config.tls.is_some() || !config.needs_certificate);
        }
        Err(error) => assert!(!format!("{error:#}").contains(char::is_control)),
    }
    let credentials = text
        .trim()
        .parse()
        .ok()
        .as_ref()
        .and_then(Credentials::parse);
    assert!(credentials.is_none_or(|given| !given.user.contains(':')));
}

pub fn slurm_config(text: &str) {
    // Whatever comes before it, a setting after an empty line is read.
    let last = syntax::statements(&format!("{text}\n\nPrivateData=jobs")).pop();
    assert_eq!(
        last,
        Some(Statement::Set("privatedata".into(), "jobs".into()))
    );
    for read in [listing::config, listing::json_config] {
        assert_eq!(read(text.as_bytes(), 7), read(text.as_bytes(), usize::MAX));
    }
}

pub fn cpu_list(text: &str) {
    if let Ok(set) = text.parse::<CpuSet>() {
        assert!(set.count() <= MAX_CPUS && set.iter().is_sorted_by(|a, b| a < b));
        assert_eq!(set.to_string().parse::<CpuSet>().unwrap(), set);
    }
}

pub fn proc_stat(text: &str) {
    if let Some(cpus) = cpu::parse_stat(text, UserHz(100)) {
        assert!(cpus.is_sorted_by(|a, b| a.id < b.id) && cpus.last().unwrap().id < MAX_CPUS);
    }
}

pub fn cpuinfo(text: &str) {
    let model = Processor::parse(text).model;
    assert!(model.chars().count() <= 128 && !model.contains(char::is_control));
}

pub fn zone_names(text: &str) {
    let (name, parent) = text.split_once(' ').unwrap_or((text, ""));
    if let Some(on_amd) = energy::identify(name, Some(parent), true) {
        let on_intel = energy::identify(name, Some(parent), false).unwrap();
        assert_eq!((on_amd.meter, on_amd.die), (on_intel.meter, 0));
    }
}

pub fn counter_files(text: &str) {
    if let Some(config) = perf::pmu::parse_event(text) {
        assert_eq!(
            perf::pmu::parse_event(&format!("event={config:#x}")),
            Some(config)
        );
    }
    assert!(perf::pmu::parse_scale(text).is_none_or(|scale| scale > 0.0 && scale <= 1e6));
    _ = (
        frequency::cppc::parse_feedback(text),
        energy::cores::parse_label(text),
        jobwatt::internals::devices::cray::parse_energy(text),
        jobwatt::internals::devices::intel::parse_fdinfo(text),
        jobwatt::internals::devices::ipmi::parse_reply(text.as_bytes()),
        parse::owner(text),
    );
}

pub fn slurm_names(text: &str) {
    if let Some(jobwatt::internals::JobName::Sluid(sluid)) = parse::job_at(text) {
        assert!(text.ends_with(&sluid.to_string()));
    }
    if let Some(label) = parse::step_name(text).map(|step| step.to_string()) {
        assert!(!label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    }
    if let Some(JobId(id)) = parse::job_in_title(text) {
        assert!(text.contains(&id.to_string()));
    }
    assert!(!(parse::is_user_directory(text) && parse::is_v1_root(text)));
}

pub fn cgroup_files(text: &str) {
    let total = parse::cpuacct_usage(text).unwrap_or(Micros(u64::MAX));
    for time in [parse::cpu_stat(text), parse::cpuacct_stat(text, total)]
        .into_iter()
        .flatten()
    {
        assert_eq!(time.user() + time.system, time.total);
    }
    let words = text.split_ascii_whitespace().count();
    assert!(parse::cpuacct_per_cpu(text).is_none_or(|times| times.len() == words));
    assert!(parse::pids(text).is_none_or(|pids| pids.len() == words));
    assert!(parse::events(text).is_none() || text.contains("populated"));
}

pub fn process_files(text: &str) {
    assert!(Stat::parse(text, UserHz(100)).is_none() || text.split(' ').count() > 30);
    assert!(!parse::is_run_by_root(text) || text.contains("Uid:"));
}

pub fn flag_values(text: &str) {
    if let Ok(rule) = IdleRule::parse(text) {
        let watts = IdleRule::resolve(&[rule], text).into_iter().flatten();
        assert!(watts.into_iter().all(|power| power.watts() <= 2_000.0));
    }
    if let Ok(address) = ListenAddress::parse(text) {
        assert!(address.to_string().contains(':'));
    }
    let (least, most) = (Micros(1), Micros::from_secs(30));
    assert!(
        values::duration_within(text, least, most, "")
            .ok()
            .is_none_or(|time| time <= most)
    );
    assert!(
        values::records_size(text)
            .ok()
            .is_none_or(|size| size == 0 || size >= 16_384)
    );
    assert!(
        values::name(text)
            .ok()
            .is_none_or(|name| !name.contains('\n'))
    );
}

pub fn accept_encoding(text: &str) {
    assert!(!response::offers_gzip(text) || text.to_ascii_lowercase().contains("gzip"));
}

pub fn record_line(text: &str) {
    if let Some(identity) = record::identity(text.as_bytes()) {
        assert!(record::identity(identity.as_bytes()).is_some());
    }
}

/// Whatever state opens can be carried on from and saved again.
pub fn saved_state(text: &str) {
    // With a right checksum too, or no change would ever get past that.
    let body = text
        .split_once("\"state\":")
        .and_then(|(_, rest)| rest.rsplit_once(",\"crc32\""));
    let seal = |(body, _): (&str, _)| {
        let checksum = crc32fast::hash(body.as_bytes());
        [1, 2]
            .map(|version| format!(r#"{{"version":{version},"state":{body},"crc32":{checksum}}}"#))
    };
    for state in (body.map(seal).iter().flatten().map(String::as_str))
        .chain([text])
        .flat_map(|text| State::decode(text.as_bytes()))
    {
        let mut node = SimNode::boot(Hardware::default(), UnixMicros::ZERO);
        node.advance(Micros::from_secs(21));
        let mut ledger = Ledger::new(Config::default(), state.books.clone().into_owned());
        ledger.account(&node.sample());
        assert_eq!(ledger.accounts().cpus, Some(64));
        state.books.clone().into_owned().close_all();
        let mut again = String::new();
        state.encode(&mut Vec::new(), &mut again).unwrap();
        State::decode(again.as_bytes()).unwrap();
    }
}

pub fn node_listing(text: &str) {
    let [whole, in_pieces] =
        [usize::MAX, 5].map(|piece| listing::nodes(text.as_bytes(), piece).ok());
    assert_eq!(whole, in_pieces);
    if let Some(nodes) = whole.map(|nodes| nodes.read) {
        assert!(!nodes.is_empty() && nodes.is_sorted_by(|a, b| a.name < b.name));
        for node in nodes {
            assert!(
                !node.name.contains(['/', '"', ' ']) && node.state.flags.is_sorted_by(|a, b| a < b)
            );
            assert!(
                node.reason
                    .is_none_or(|reason| reason.chars().count() <= 256 && !reason.contains('\x1b'))
            );
        }
    }
}

pub fn job_listing(text: &str) {
    let both = |piece| {
        [
            listing::json_jobs(text.as_bytes(), piece).ok(),
            listing::squeue(text.as_bytes(), "|", piece).ok(),
        ]
    };
    let whole = both(usize::MAX);
    assert_eq!(whole[0], both(5)[0]);
    for jobs in whole.into_iter().chain(both(5)).flatten() {
        assert!(jobs.read.is_sorted_by(|a, b| a.id < b.id));
    }
}

pub fn cluster_settings(text: &str) {
    if let Ok(token) = token::parse(text) {
        assert!(!token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()));
        assert!(token::user(token).is_none_or(|user| !user.contains('\n')));
    }
    if let Ok(names) = NodeNames::parse(text) {
        let is_plain = !text.is_empty() && !text.contains([',', ' ', '[']);
        assert!(names.contains(text) || !is_plain);
    }
    if let Ok(url) = RestUrl::parse(text) {
        assert!(!url.is_https() || !text.contains('@'));
    }
    assert!(values::job_labels(text).is_err() || text.trim().is_ascii());
}

pub fn push_settings(text: &str) {
    for protocol in [Protocol::Http, Protocol::Grpc] {
        if let Ok(endpoint) = Endpoint::parse(text, protocol, false) {
            assert_eq!(
                Endpoint::parse(&endpoint.to_string(), protocol, true),
                Ok(endpoint)
            );
        }
    }
    if let Ok(headers) = settings::headers(text) {
        assert!(
            headers
                .values()
                .all(|value| value.is_sensitive() && value.to_str().is_ok())
        );
    }
}
