//! A real Prometheus against TLS, client certificates and passwords.

use crate::support::certificates::{Certificates, MUTUAL, TLS, password_part};
use crate::support::prometheus::Prometheus;
use crate::support::shipped::{each, text};
use crate::web_config::protected;

#[test]
#[ignore = "needs Prometheus; tests/run runs it"]
fn prometheus_is_let_in_with_a_certificate_and_a_password_and_not_without_either() {
    let (ours, theirs) = (Certificates::new(), Certificates::new());
    let (_tree, exporter) = protected(
        &ours,
        &format!("{TLS}{MUTUAL}{}", password_part("secret", 10)),
    );
    let trust = format!("ca_file: {:?}", ours.path("ca.pem"));
    let identity = |of: &Certificates| {
        format!(
            "{trust}, cert_file: {:?}, key_file: {:?}",
            of.path("client.pem"),
            of.path("client.key")
        )
    };
    let cases = [
        ("both", "https", identity(&ours), Some("secret"), ""),
        (
            "tls12",
            "https",
            identity(&ours) + ", max_version: TLS12",
            Some("secret"),
            "",
        ),
        ("no_password", "https", identity(&ours), None, "401"),
        (
            "wrong_password",
            "https",
            identity(&ours),
            Some("other"),
            "401",
        ),
        (
            "no_certificate",
            "https",
            trust.clone(),
            Some("secret"),
            "Get",
        ),
        (
            "wrong_certificate",
            "https",
            identity(&theirs),
            Some("secret"),
            "Get",
        ),
        ("plain", "http", trust.clone(), Some("secret"), "400"),
    ];
    let jobs = cases.iter().map(|(name, scheme, tls, password, _)| {
        let login = password.map_or(String::new(), |word| format!("basic_auth: {{username: prometheus, password: {word}}},"));
        format!(
            "{{job_name: {name}, scheme: {scheme}, tls_config: {{{tls}}}, {login} scrape_interval: 3s, static_configs: [{{targets: ['{}']}}]}}",
            exporter.address
        )
    });
    let prometheus = Prometheus::start(&format!(
        "scrape_configs: [{}]",
        Vec::from_iter(jobs).join(",")
    ));
    prometheus.until(&format!(
        "count(count_over_time(up[1h]) >= 3) == {}",
        cases.len()
    ));

    let targets = prometheus.api("targets", &[]).unwrap();
    for (name, .., error) in &cases {
        let target = each(&targets["activeTargets"])
            .find(|target| target["scrapePool"] == *name)
            .unwrap();
        assert!(text(&target["lastError"]).contains(error), "{target}");
        let cpus = prometheus
            .query(&format!(
                "max_over_time(jobwatt_node_cpus{{job='{name}'}}[1h])"
            ))
            .unwrap();
        assert_eq!(
            cpus,
            Vec::from_iter(error.is_empty().then_some(2.0)),
            "{target}"
        );
    }
}
