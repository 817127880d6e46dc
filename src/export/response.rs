//! The kinds of answer that the routes give.

use std::io;

use flate2::Compression;
use flate2::write::GzEncoder;
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::scrape;
use crate::metrics::{Selection, Subject};

const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub type Response = hyper::Response<Vec<u8>>;

pub fn metrics(snapshot: &impl Subject, selection: &Selection, headers: &HeaderMap) -> Response {
    let encoded = || -> io::Result<_> {
        if !accepts_gzip(headers) {
            let mut out = Vec::new();
            scrape::write(snapshot, selection, &mut out)?;
            return Ok(body(scrape::CONTENT_TYPE, out));
        }
        let mut out = GzEncoder::new(Vec::new(), Compression::fast());
        scrape::write(snapshot, selection, &mut out)?;
        let packed = body(scrape::CONTENT_TYPE, out.finish()?);
        Ok(with(packed, header::CONTENT_ENCODING, "gzip"))
    };
    match encoded() {
        Ok(response) => with(response, header::VARY, "Accept-Encoding"),
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}

pub fn page(html: String) -> Response {
    let page = body("text/html; charset=utf-8", html.into());
    with(page, header::CONTENT_SECURITY_POLICY, PAGE_POLICY)
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    let headers = headers.get_all(header::ACCEPT_ENCODING).iter();
    headers.flat_map(HeaderValue::to_str).any(offers_gzip)
}

/// Whether an `Accept-Encoding` header names gzip, other than with a weight of zero.
pub fn offers_gzip(header: &str) -> bool {
    header.split(',').any(|offer| {
        let (coding, weight) = offer.split_once(';').unwrap_or((offer, ""));
        let weight = weight
            .split_once('=')
            .and_then(|(_, q)| q.trim().parse::<f32>().ok());
        coding.trim().eq_ignore_ascii_case("gzip") && weight != Some(0.0)
    })
}

pub fn with(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response
        .headers_mut()
        .insert(name, HeaderValue::from_static(value));
    response
}

pub fn body(content_type: &'static str, bytes: Vec<u8>) -> Response {
    let response = with(Response::new(bytes), header::CONTENT_TYPE, content_type);
    with(response, header::X_CONTENT_TYPE_OPTIONS, "nosniff")
}

pub fn text(status: StatusCode, message: &str) -> Response {
    let mut response = body("text/plain; charset=utf-8", format!("{message}\n").into());
    *response.status_mut() = status;
    response
}
