//! The layouts of publishers, on the days on which the clocks change.

use super::{assert_refused, assert_rows, try_to_read};

/// 01:00 in Germany, an hour before summer time begins, and an hour before it ends.
const SPRING: &str = "2026-03-29T00:00Z";
const AUTUMN: &str = "2026-10-24T23:00Z";
const FOUR_HOURS: [(i64, i64, f64); 4] = [
    (0, 60, 0.01),
    (60, 120, 0.02),
    (120, 180, -0.03),
    (180, 240, 0.04),
];

#[test]
fn old_entso_e() {
    let header = r#""MTU (CET/CEST)","Day-ahead Price [EUR/MWh]","Currency","BZN|XX""#;
    let spring = r#"
"29.03.2026 01:00 - 29.03.2026 02:00","10.00","EUR"
"29.03.2026 02:00 - 29.03.2026 03:00","",""
"29.03.2026 03:00 - 29.03.2026 04:00","20.00","EUR"
"29.03.2026 04:00 - 29.03.2026 05:00","-","EUR""#;
    assert_rows([header, spring].concat(), &[], SPRING, &FOUR_HOURS[..2]);
    let autumn = r#"
"25.10.2026 01:00 - 25.10.2026 02:00","10.00","EUR"
"25.10.2026 02:00 - 25.10.2026 03:00","20.00","EUR"
"25.10.2026 02:00 - 25.10.2026 03:00","-30.00","EUR"
"25.10.2026 03:00 - 25.10.2026 04:00","40.00","EUR""#;
    assert_rows([header, autumn].concat(), &[], AUTUMN, &FOUR_HOURS);
    let read = try_to_read([header, autumn].concat(), &[]).unwrap();
    assert_eq!(read.currency.unwrap(), "EUR");
    assert_eq!(read.file.column, "Day-ahead Price [EUR/MWh]");
    assert_eq!(read.file.unit, "EUR/MWh");
    assert_eq!(read.file.time_zone.unwrap(), "CET/CEST");
}

#[test]
fn new_entso_e_with_two_series() {
    let file = "\
MTU (CET/CEST),Area,Sequence,Day-ahead Price (EUR/MWh),Intraday Period (CET/CEST),Intraday Price (EUR/MWh)
25/10/2026 01:45:00 - 25/10/2026 02:00:00 (CEST),BZN|XX,Sequence 1,10,,
25/10/2026 01:45:00 - 25/10/2026 02:00:00 (CEST),BZN|XX,Sequence 2,11,,
25/10/2026 02:45:00 (CEST) - 25/10/2026 02:00:00 (CET),BZN|XX,Sequence 1,20,,
25/10/2026 02:45:00 (CET) - 25/10/2026 03:00:00,BZN|XX,Sequence 1,30,,";
    let choices = ["lines 2 and 3", "--price.rows", "'Sequence=Sequence 2'"];
    assert_refused(file, &[], &choices);
    let rows = [(45, 60, 0.01), (105, 120, 0.02), (165, 180, 0.03)];
    assert_rows(file, &["rows=sequence=sequence 1"], AUTUMN, &rows);
    assert_refused(file, &["rows=Sequence=3"], &["no row has", "'Sequence 2'"]);
}

#[test]
fn smard() {
    let file = "\u{feff}\
Datum von;Datum bis;Nord [€/MWh] Originalauflösungen;Süd [€/MWh] Originalauflösungen
29.03.2026 01:00;28.03.2026 02:00;10,00;1.022
29.03.2026 03:00;29.03.2026 04:00;20,00;-
29.03.2026 04:00;29.03.2026 05:00;-30,00;-1.500,5";
    assert_refused(file, &[], &["--price.column", "'Nord [€/MWh]", "'Süd ["]);
    assert_refused(file, &["column=nord"], &["--price.time-zone"]);
    let zone = "zone=Europe/Berlin";
    assert_rows(file, &["column=nord", zone], SPRING, &FOUR_HOURS[..3]);
    let rows = [(0, 60, 1.022), (120, 180, -1.5005)];
    assert_rows(file, &["column=4", zone], SPRING, &rows);
    let older = "\
Datum;Anfang;Ende;Nord [€/MWh]
25.10.2026;01:00;02:00;10
25.10.2026;02:00;03:00;20
25.10.2026;02:00;03:00;-30
25.10.2026;03:00;04:00;40
25.10.2026;23:00;00:00;50";
    let rows = [&FOUR_HOURS[..], &[(1_380, 1_440, 0.05)]].concat();
    assert_rows(older, &[zone], AUTUMN, &rows);
}

#[test]
fn nord_pool() {
    let header = "Delivery Start (CET);Delivery End (CET);XX1 Price (SEK);XX2 Price (SEK)\n";
    let autumn = "\
25.10.2026 01:00:00;25.10.2026 02:00:00;1;10.0
25.10.2026 02:00:00;25.10.2026 02:00:00;1;20.0
25.10.2026 02:00:00;25.10.2026 03:00:00;1;-30.0
25.10.2026 03:00:00;25.10.2026 04:00:00;1;40.0";
    let (file, flags) = ([header, autumn].concat(), ["column=XX2", "unit=MWh"]);
    assert_refused(&file, &flags[..1], &["--price.unit", "SEK/MWh"]);
    assert_rows(&file, &flags, AUTUMN, &FOUR_HOURS);
    assert_eq!(try_to_read(&file, &flags).unwrap().currency.unwrap(), "SEK");

    // Nothing in a summer's rows shows whether CET is meant with summer time.
    let summer = [header, "01.07.2026 02:00;01.07.2026 03:00;1;10"].concat();
    assert_refused(&summer, &flags, &["--price.time-zone with CET", "+01:00"]);
    for (zone, origin) in [
        ("zone=CET", "2026-07-01T00:00Z"),
        ("zone=+01:00", "2026-07-01T01:00Z"),
    ] {
        let flags = [flags[0], flags[1], zone];
        assert_rows(&summer, &flags, origin, &FOUR_HOURS[..1]);
    }
}

#[test]
fn electricity_maps_and_neso() {
    let origin = "2026-01-01T00:00Z";
    let maps = "\
Datetime (UTC),Zone id,Carbon intensity gCO₂eq/kWh (direct),Carbon intensity gCO₂eq/kWh (Life cycle),Carbon-free energy percentage (CFE%)
2026-01-01 00:00:00,XX,100.5,150.5,80
2026-01-01 01:00:00,XX,101,151,81";
    assert_refused(maps, &["carbon"], &["--carbon-intensity.column", "direct"]);
    let rows = [(0, 60, 150.5), (60, 120, 151.0)];
    assert_rows(maps, &["carbon", "column=life cycle"], origin, &rows);
    let api = "\
Datetime (UTC),Actual Carbon Intensity (gCO2/kWh),Forecast Carbon Intensity (gCO2/kWh),Index
2026-01-01T00:00Z,100,110,low
2026-01-01T00:30Z,,120,low
2026-01-01T01:00Z,130,140,low";
    let rows = [(0, 30, 100.0), (60, 90, 130.0)];
    assert_rows(api, &["carbon", "column=actual"], origin, &rows);
    let mix = "\
DATETIME,GAS,LOW_CARBON,CARBON_INTENSITY,ZERO_CARBON_perc
2026-01-01T00:00:00,8000,9000,100,20.5
2026-01-01T00:30:00,8000,9000,130,20.5";
    let both = ["--carbon-intensity.unit", "--carbon-intensity.time-zone"];
    assert_refused(mix, &["carbon"], &both);
    let rows = [(0, 30, 100.0), (30, 60, 130.0)];
    assert_rows(mix, &["carbon", "unit=g/kWh", "zone=UTC"], origin, &rows);
}

#[test]
fn octopus_newest_first() {
    let file = "\
value_exc_vat,value_inc_vat,valid_from,valid_to,payment_method
-2,-2.1,2026-01-01T00:30:00Z,2026-01-01T01:00:00Z,
20.5,21.525,2026-01-01T00:00:00Z,2026-01-01T00:30:00Z,";
    let flags = ["column=inc_vat", "unit=p/kWh"];
    let rows = [(0, 30, 0.21525), (30, 60, -0.021)];
    assert_rows(file, &flags, "2026-01-01T00:00Z", &rows);
    let read = try_to_read(file, &flags).unwrap();
    assert_eq!(read.currency.unwrap(), "GBP");
    assert_eq!(read.file.time_zone, None);
}

#[test]
fn the_repeated_hour_is_told_by_order_in_either_direction() {
    let flags = ["unit=EUR/MWh", "zone=Europe/Berlin"];
    let file = |rows: &[&str]| {
        let lines = rows.iter().map(|row| format!("2026-10-25 {row}\n"));
        format!("time,price\n{}", String::from_iter(lines))
    };
    let mut hours = ["01:00,10", "02:00,20", "02:00,-30", "03:00,40"];
    assert_rows(file(&hours), &flags, AUTUMN, &FOUR_HOURS);
    assert_rows(file(&[hours, hours].concat()), &flags, AUTUMN, &FOUR_HOURS);
    hours.reverse();
    assert_rows(file(&hours), &flags, AUTUMN, &FOUR_HOURS);

    let halves = [
        (60, 90, 0.001),
        (90, 120, 0.002),
        (120, 150, 0.003),
        (150, 180, 0.004),
    ];
    let as_published = ["02:00,1", "02:30,2", "02:00,3", "02:30,4"];
    assert_rows(file(&as_published), &flags, AUTUMN, &halves);
    let sorted = ["02:00,1", "02:00,3", "02:30,2", "02:30,4"];
    assert_rows(file(&sorted), &flags, AUTUMN, &halves);

    // A single 02:00 could be either hour.
    let once = file(&["00:00,5", "01:00,10", "02:00,20", "03:00,40"]);
    let rows = [(-60, 0, 0.005), FOUR_HOURS[0], FOUR_HOURS[3]];
    assert_rows(once, &flags, AUTUMN, &rows);
}

#[test]
fn a_time_in_utc_is_preferred_and_a_heading_can_name_the_zone() {
    let twice = "\
HourDK,HourUTC,price_eur_per_mwh
2026-03-29 01:00,2026-03-29 00:00,10
2026-03-29 03:00,2026-03-29 01:00,20";
    assert_rows(twice, &[], SPRING, &FOUR_HOURS[..2]);
    for (heading, hour) in [("(UTC+1)", 1), ("GMT +05:00", 5), ("[Asia/Tokyo]", 9)] {
        let file = format!(
            "time {heading},EUR/MWh\n2026-03-29 {hour}:00,10\n2026-03-29 {}:00,20",
            hour + 1
        );
        assert_rows(file, &[], SPRING, &FOUR_HOURS[..2]);
    }
}

#[test]
fn units_are_converted_to_one_kwh() {
    for (heading, flags, rate, currency) in [
        ("Price (£/MWh)", &[][..], 0.002, Some("GBP")),
        ("Preis in ct/kWh", &[], 0.02, None),
        ("Preis in ct/kWh", &["unit=EUR ct/kWh"], 0.02, Some("EUR")),
        ("Pris (NOK øre/kWh)", &[], 0.02, Some("NOK")),
        ("Price per kWh", &[], 2.0, None),
        ("$/MWh", &["unit=CAD/MWh"], 0.002, Some("CAD")),
        ("price", &["unit=THB/kWh"], 2.0, Some("THB")),
        ("g CO2e per kWh", &["carbon"], 2.0, None),
        ("kgCO2/MWh", &["carbon"], 2.0, None),
        ("tCO2/MWh", &["carbon"], 2_000.0, None),
        ("co2", &["carbon", "unit=lbs/MWh"], 0.907_184_74, None),
    ] {
        let file = format!("start,end,{heading}\n2026-03-29T00:00Z,2026-03-29T01:00Z,2");
        assert_rows(&file, flags, SPRING, &[(0, 60, rate)]);
        let read = try_to_read(&file, flags).unwrap();
        assert_eq!(read.currency.as_deref(), currency, "{heading}");
    }
}
