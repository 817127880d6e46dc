//! What must hold for each parser on any input. The fuzz targets and the seeded tests share these.
//!
//! A check takes bytes where jobwatt reads bytes, and decodes them as jobwatt does. It takes `&str`
//! only for the values of flags and environment variables. Each check also fails if its parser
//! panics.

use hyper::header::HeaderValue;
use jobwatt::internals::cgroup::{PidStat, parse};
use jobwatt::internals::clock::UserHz;
use jobwatt::internals::conf_file::syntax::{self, Statement};
use jobwatt::internals::devices::drivers::redfish::credentials::BmcCredentials;
use jobwatt::internals::devices::drivers::redfish::readings;
use jobwatt::internals::journal::{self, Journal, SavedJobs};
use jobwatt::internals::machine::Processor;
use jobwatt::internals::otlp::settings::{self, Endpoint, Protocol};
use jobwatt::internals::pin::CertificateFingerprint;
use jobwatt::internals::rate_file::{self, NamedZone, RateFileOptions, RateKind};
use jobwatt::internals::server::passwords::BasicCredentials;
use jobwatt::internals::state::SavedState;
use jobwatt::internals::values::{self, IdleRule, ListenAddress};
use jobwatt::internals::web_config::WebConfig;
use jobwatt::internals::{
    CpuSet, DeviceValue, Hardware, JobId, JournalQuery, Ledger, LedgerConfig, MAX_CPUS, Micros,
    NodeNames, RestUrl, SimNode, TimeSeries, UnixMicros, audit, cpu, decode, energy, exporter,
    frequency, job, parse as listing, perf, prometheus, record, response, token,
};

pub fn sacct_table(bytes: &[u8]) {
    let (mut found, lines) = (0, bytes.split(|b| b"\r\n".contains(b)).count() as u64);
    let outcome = audit::run(bytes, 20_000.0, |finding| {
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

/// A file for `--price` or `--carbon-intensity`, without further flags and with some.
pub fn rate_file(bytes: &[u8]) {
    let with_flags = RateFileOptions {
        kind: RateKind::Carbon,
        unit: Some("g/kWh".into()),
        time_zone: NamedZone::parse("Europe/Berlin").ok(),
        ..Default::default()
    };
    for options in [RateFileOptions::default(), with_flags] {
        match rate_file::parse("", bytes, &options) {
            Ok(read) => {
                let (rows, (least, most)) = (read.table.0, options.kind.limits());
                assert!(rows.windows(2).all(|pair| pair[0].to <= pair[1].from));
                assert!(rows.iter().all(|row| row.from < row.to));
                assert!(rows.iter().all(|row| (least..=most).contains(&row.value)));
            }
            Err(error) => {
                let message = error.to_string().replace('\n', "");
                assert!(!message.contains(char::is_control));
            }
        }
    }
}

/// What `jobwatt job` reads.
pub fn published_figures(bytes: &[u8]) {
    let is_sound = |series: &TimeSeries| series.value().is_finite() && !series.samples.is_empty();
    if let Some(Ok(result)) = prometheus::parse_response(bytes) {
        assert!(result.series.iter().all(is_sound));
    }
    let text = &*String::from_utf8_lossy(bytes);
    for usage in exporter::jobs_in_scrape(&exporter::Scrape::parse(text), "", 0.0).into_values() {
        let summary = job::JobSummary::of_job(usage, &Default::default(), &Default::default());
        let shown = job::text::job(&summary.unwrap());
        assert!(!shown.contains(['\r', '\0']));
    }
    assert!(record::read(bytes).is_err() || record::identity(bytes).is_some());
}

pub fn web_settings(bytes: &[u8]) {
    // jobwatt refuses a web configuration that is not UTF-8.
    let Ok(text) = str::from_utf8(bytes) else {
        return;
    };
    let mut unreadable = |_: &std::path::Path| Err(std::io::Error::other("no file").into());
    match WebConfig::parse(text, &mut unreadable) {
        Ok(config) => {
            assert!(config.users.values().all(|hash| hash.len() == 60));
            assert!(config.tls.is_some() || !config.needs_certificate);
        }
        Err(error) => assert!(!format!("{error:#}").contains(char::is_control)),
    }
}

pub fn slurm_config(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    // Whatever comes before it, a setting after an empty line is read.
    let last = syntax::statements(&format!("{text}\n\nPrivateData=jobs")).pop();
    assert_eq!(
        last,
        Some(Statement::Set("privatedata".into(), "jobs".into()))
    );
    for read in [listing::config, listing::json_config] {
        assert_eq!(read(bytes, 7), read(bytes, usize::MAX));
    }
    // Nothing but a whole line with one of these words makes anybody an operator.
    if let Ok(rules) = listing::roles(bytes, 7) {
        let is_named = |user| {
            ["Operator", "Administrator"]
                .iter()
                .any(|level| text.contains(&format!("{user}|{level}|")))
        };
        assert!(rules.operators.iter().all(is_named));
    }
}

pub fn cpu_list(bytes: &[u8]) {
    let text = &*decode::text(bytes);
    if let Ok(set) = text.parse::<CpuSet>() {
        assert!(set.count() <= MAX_CPUS && set.iter().is_sorted_by(|a, b| a < b));
        assert_eq!(set.to_string().parse::<CpuSet>().unwrap(), set);
    }
}

pub fn proc_stat(bytes: &[u8]) {
    let text = &*decode::text(bytes);
    if let Some(cpus) = cpu::parse_stat(text, UserHz(100)) {
        assert!(cpus.is_sorted_by(|a, b| a.id < b.id) && cpus.last().unwrap().id < MAX_CPUS);
    }
}

pub fn cpuinfo(bytes: &[u8]) {
    let text = &*decode::text(bytes);
    let model = Processor::parse(text).model;
    assert!(model.chars().count() <= 128 && !model.contains(char::is_control));
}

pub fn zone_names(bytes: &[u8]) {
    let text = &*decode::text(bytes);
    let (name, parent) = text.split_once(' ').unwrap_or((text, ""));
    if let Some(on_amd) = energy::identify(name, Some(parent), true) {
        let on_intel = energy::identify(name, Some(parent), false).unwrap();
        assert_eq!((on_amd.meter, on_amd.die), (on_intel.meter, 0));
    }
}

pub fn counter_files(bytes: &[u8]) {
    let text = &*decode::text(bytes);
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
        jobwatt::internals::devices::drivers::cray::parse_energy(text),
        jobwatt::internals::devices::drivers::intel::parse_fdinfo(text),
        parse::owner(text),
    );
}

pub fn slurm_names(bytes: &[u8]) {
    let text = &*decode::text(bytes);
    if let Some(jobwatt::internals::JobCgroupName::Sluid(sluid)) = parse::job_at(text) {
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

pub fn cgroup_files(bytes: &[u8]) {
    let text = &*decode::text(bytes);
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

pub fn process_files(bytes: &[u8]) {
    let text = &*decode::text(bytes);
    assert!(PidStat::parse(text, UserHz(100)).is_none() || text.split(' ').count() > 30);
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
        values::disk_space(text)
            .ok()
            .is_none_or(|size| size == 0 || size >= 16_384)
    );
    assert!(
        values::name(text)
            .ok()
            .is_none_or(|name| !name.contains('\n'))
    );
}

/// The values of `Accept-Encoding` and `Authorization` in a request to jobwatt's server.
pub fn http_headers(bytes: &[u8]) {
    let Ok(header) = HeaderValue::from_bytes(bytes.trim_ascii()) else {
        return;
    };
    let credentials = BasicCredentials::parse(&header);
    assert!(credentials.is_none_or(|given| !given.user.contains(':')));
    if let Ok(text) = header.to_str() {
        assert!(!response::offers_gzip(text) || text.to_ascii_lowercase().contains("gzip"));
    }
}

/// A Redfish resource, a file of credentials or a fingerprint. Unknown power is never 0 W.
pub fn redfish_text(bytes: &[u8]) {
    let text = decode::text(bytes);
    if let Ok(found) = BmcCredentials::parse(&text) {
        assert!(!found.password.is_empty() && text.contains(&found.password));
    }
    if let Some(pin) = CertificateFingerprint::parse(&text) {
        assert_eq!(CertificateFingerprint::parse(&pin.to_string()), Some(pin));
    }
    let resource = serde_json::from_str(&text).unwrap_or_default();
    let powers = [
        readings::consumed_power,
        readings::mean_power,
        readings::environment_power,
        readings::total_sensor_power,
    ];
    for reading in powers.iter().filter_map(|parse| parse(&resource)) {
        assert!(matches!(reading.value, DeviceValue::Power(power) if !power.is_zero()));
        assert_ne!(reading.averaged_over, Some(Micros::ZERO));
    }
    let has_counter = readings::environment_energy(&resource).is_some();
    assert!(has_counter || !readings::has_fine_counter(&resource));
}

/// A BMC's reply to DCMI's power reading. It is a reading only if its completion code is 0.
pub fn ipmi_reply(bytes: &[u8]) {
    if let Ok(power) = jobwatt::internals::devices::drivers::ipmi::parse_reply(bytes) {
        assert_eq!(bytes[0], 0);
        assert_eq!(
            power.watts(),
            f64::from(u16::from_le_bytes([bytes[2], bytes[3]]))
        );
    }
}

/// Each line is tried as one of a journal's file, and as the query of a request for the journal.
pub fn journal_text(bytes: &[u8]) {
    for line in bytes.split(|&byte| byte == b'\n') {
        if let Ok((cursor, entry)) = journal::line::read(line) {
            let again = journal::line::write(entry).unwrap();
            assert_eq!(journal::line::read(again.as_bytes()), Ok((cursor, entry)));
        }
        let query = String::from_utf8_lossy(line);
        if let Ok(parsed) = JournalQuery::parse(&query) {
            assert!(parsed.after.is_none() || query.contains("after="));
        }
    }
}

pub fn record_line(bytes: &[u8]) {
    if let Some(identity) = record::identity(bytes) {
        assert!(record::identity(identity.as_bytes()).is_some());
    }
}

/// Whatever state opens can be carried on from and saved again.
pub fn saved_state(bytes: &[u8]) {
    // The input is also tried with its checksum put right. Otherwise nearly every mutation would be
    // refused for its checksum, and never reach the decoder behind it.
    let text = decode::text(bytes);
    let body = text
        .split_once("\"state\":")
        .and_then(|(_, rest)| rest.rsplit_once(",\"crc32\""));
    let seal = |(body, _): (&str, _)| {
        let checksum = crc32fast::hash(body.as_bytes());
        [1, 2, 3, 4, 5]
            .map(|version| format!(r#"{{"version":{version},"state":{body},"crc32":{checksum}}}"#))
    };
    for state in (body.map(seal).iter().flatten().map(String::as_bytes))
        .chain([bytes])
        .flat_map(SavedState::decode)
    {
        let mut node = SimNode::boot(Hardware::default(), UnixMicros::ZERO);
        node.advance(Micros::from_secs(21));
        let mut ledger = Ledger::new(LedgerConfig::default(), state.ledger.clone().into_owned());
        let ended = ledger.add_sample(&node.sample()).ended;
        if let Some(saved) = state.journal.as_deref() {
            let [resumed, recovered] = [(); 2].map(|()| Journal::in_memory(Default::default()));
            resumed.resume(Some(saved.clone()), &state.ledger);
            recovered.recover(Some(saved.clone()), &state.ledger, SavedJobs::Unchecked);
            for journal in [resumed, recovered] {
                journal.release(journal.add_sample(ledger.state(), &ended));
                _ = journal.page(None).unwrap().to_json();
            }
        }
        assert_eq!(ledger.snapshot().cpus, Some(64));
        state.ledger.clone().into_owned().close_all();
        let mut again = String::new();
        state.encode(&mut Vec::new(), &mut again).unwrap();
        SavedState::decode(again.as_bytes()).unwrap();
    }
}

pub fn node_listing(bytes: &[u8]) {
    let [whole, in_chunks] =
        [usize::MAX, 5].map(|chunk_size| listing::nodes(bytes, chunk_size).ok());
    assert_eq!(whole, in_chunks);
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

pub fn job_listing(bytes: &[u8]) {
    let both = |chunk_size| {
        [
            listing::json_jobs(bytes, chunk_size).ok(),
            listing::squeue(bytes, "|", chunk_size).ok(),
        ]
    };
    let whole = both(usize::MAX);
    assert_eq!(whole[0], both(5)[0]);
    for jobs in whole.into_iter().chain(both(5)).flatten() {
        assert!(jobs.read.is_sorted_by(|a, b| a.id < b.id));
    }
}

pub fn accounted_runs(bytes: &[u8]) {
    for runs in [usize::MAX, 5]
        .into_iter()
        .flat_map(|size| listing::accounted_runs(bytes, size))
    {
        assert!(runs.is_sorted_by_key(|run| (run.id, run.start)));
        for run in runs {
            assert!(run.start.is_some() && !run.node_list.is_empty());
            assert!(
                ![run.user, run.account, run.node_list]
                    .concat()
                    .contains(['|', '\x1b'])
            );
        }
    }
}

pub fn token_file(bytes: &[u8]) {
    let text = &*decode::text(bytes);
    if let Ok(token) = token::parse(text) {
        assert!(!token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()));
        assert!(token::user(token).is_none_or(|user| !user.contains('\n')));
    }
}

pub fn cluster_settings(text: &str) {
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
